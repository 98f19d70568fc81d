/** The types that the modules share. `make lint` generates `api-schemas` from the service's OpenAPI document. */

type Schemas = import("api-schemas").components["schemas"];
/** A document of the API, or a part of one. */
type Api<Name extends keyof Schemas> = Schemas[Name];
type Job = Omit<Api<"JobDocument">, "spec"> & { spec: Json };
type JobReport = Api<"Report">;
/** Parsed JSON whose form is not known, such as a spec that is being typed, or a JSON Schema. */
type Json = any;
/** By the name of a query on a graph. */
type Answers = {
  summary: Api<"Summary">;
  node: Api<"NodeDetail">;
  nodes: Api<"Found_NodeBrief_">;
  tensors: Api<"Found_TensorBrief_">;
  constant: Api<"Constant">;
  lineage: Api<"Trace">;
  inspect: Api<"ModelDescription">;
};

/** The query of the page's address, and values to put in a query. */
type Query = Record<string, string>;
type QueryValues = Record<string, string | number | null | undefined>;

type View = import("./dom.js").View;
type FieldEvent = { target: HTMLInputElement };
/** A table's heading, the cell of a row, and classes. */
type Column<Row> = [View, (row: Row) => View, string?];

type Folder = import("./submit/folder.js").Folder;
/** What the user can drop on the form. */
type Chosen = File | Folder;

type JobData = import("./job/data.js").JobData;
/** The data of a job whose report has these sections. */
type DataWith<Section extends keyof JobReport> = JobData & { report: { [Key in Section]-?: NonNullable<JobReport[Key]> } };
/** Makes what lasts, such as a canvas, and returns the tab's render function. */
type Tab<Section extends keyof JobReport = never> = (data: DataWith<Section>, signal: AbortSignal) => (query: Query) => View;

type Context = CanvasRenderingContext2D;
type Point = [number, number];
/** A series of colours, or a view for a sign that is not a colour, and the text. */
type LegendEntry = [View, string, ...unknown[]];

/** The parts of a layout, linked to each other. */
type Item = Omit<Api<"Item">, "opens"> & { view: LayoutView; index: number; opens: LayoutView[]; target?: Item; unrouted?: number };
type Edge = Api<"ViewEdge"> & { from: Item; to: Item; shape?: { path: Path2D; head: Path2D; labelSpots: Point[] } };
type LayoutView = Omit<Api<"View">, "items" | "edges"> & { id: number; items: Item[]; edges: Edge[]; owner?: Item };

type Colour = { series: number; text?: string; mark?: string };
type Colouring = { legend: LegendEntry[]; of(node: Item): Colour | false | undefined };
/** How a view is painted. A group has several colours, each with its share. */
type Look = {
  shares(item: Item): { series: number; share: number }[];
  mark(item: Item): string | undefined;
  caption(item: Item): string | undefined;
  edgeLabel?(edge: Edge): string | false;
  selected?: Item | null;
  /** What to bring into sight in place of a selected node that is not drawn. */
  near?: Item | null;
  hovered?: Item | null;
};

/** A rectangle of a chart, in the chart's own units. */
type Box = { node: string; x0: number; x1: number; y0: number; y1: number };
