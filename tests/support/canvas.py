"""Reads what a page's canvas shows, by noting the text and the dashes that are drawn on it."""

NOTE_DRAWING = """
const drawing = CanvasRenderingContext2D.prototype;
function after(name, note) {
  const original = drawing[name];
  drawing[name] = function (...values) {
    original.apply(this, values);
    note(this, ...values);
  };
}
after("reset", ({ canvas }) => Object.assign(canvas, { texts: [], dashed: 0 }));
after("stroke", (context, path) => (context.canvas.dashed += Boolean(path && context.getLineDash().length)));
after("fillText", (context, text, x, y) => {
  const point = context.getTransform().transformPoint({ x, y });
  context.canvas.texts.push({ text, x: point.x, y: point.y });
});
"""


class Canvas:
    def __init__(self, page):
        self.page, self.element = page, page.locator("canvas.scene")

    def find(self, text):
        """Waits until the text is drawn, and returns where."""
        self._next_frame()
        found = "text => document.querySelector('canvas.scene')?.texts?.find((drawn) => drawn.text === text)"
        spot = self.page.wait_for_function(found, arg=text).json_value()
        return {"x": spot["x"], "y": spot["y"]}

    def texts(self):
        self._next_frame()
        return [drawn["text"] for drawn in self.element.evaluate("canvas => canvas.texts")]

    def dashed_edges(self):
        self._next_frame()
        return self.element.evaluate("canvas => canvas.dashed")

    def click(self, text, **options):
        self.element.click(position=self.find(text), **options)

    def _next_frame(self):
        self.page.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
