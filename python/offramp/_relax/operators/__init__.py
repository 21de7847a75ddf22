"""A translator for each Relax operator, by family."""

from offramp._relax.operators import (
    elementwise,
    generators,
    image,
    indexing,
    linear,
    movement,
    normalization,
    reduction,
    window,
)
from offramp._relax.site import Translator

OPERATORS: dict[str, Translator] = {
    f"relax.{name}": translator
    for family in (
        elementwise.OPERATORS,
        generators.OPERATORS,
        image.OPERATORS,
        indexing.OPERATORS,
        linear.OPERATORS,
        movement.OPERATORS,
        normalization.OPERATORS,
        reduction.OPERATORS,
        window.OPERATORS,
    )
    for name, translator in family.items()
}
