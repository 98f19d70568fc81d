"""Reads the equation of an Einsum."""


def einsum_labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]] | None:
    """Returns a label for each axis of the inputs and of the output, or None if the equation does not fit the ranks.

    The axes of an ellipsis are numbered from the back, as they broadcast.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks):
        return None
    counts = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    inputs, output = list(map(_labels, texts, counts)), _labels(right, max(counts))
    is_valid = list(map(len, inputs)) == ranks and set(output) <= {label for labels in inputs for label in labels}
    return (inputs, output) if is_valid else None


def _labels(text: str, ellipsis_rank: int) -> list[str]:
    head, dots, tail = text.partition("...")
    return [*head, *(str(number) for number in range(ellipsis_rank if dots else 0, 0, -1)), *tail]
