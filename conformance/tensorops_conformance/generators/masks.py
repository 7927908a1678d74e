"""`filled` and `get_valid_mask`."""

from ..calls import Call, make_call, make_tensor
from ..sampling.draw import Draw
from .common import draw_single_operand
from .registry import add_examples, declare


def _draw_filled(d: Draw, op: str) -> Call:
    x, shape = d.draw_main_operand()
    value_shape = d.perturb_shape(d.draw_broadcastable_shape(shape))
    tensor = d.draw_tensor(value_shape, x.dtype, maskable=d.draw_error())
    value = d.choice(None, tensor, d.choice(True, 3, 0.5))
    return make_call(op, x) if value is None else make_call(op, x, value)


declare(
    "filled",
    _draw_filled,
    hard_data=None,
    is_masked=lambda call, field: False,
    identities=lambda call, x: [call(x), call(x, x)],
)
declare(
    "get_valid_mask",
    draw_single_operand,
    hard_data=None,
    has_gradient=False,
    is_masked=lambda call, field: False,
    identities=lambda call, x: [call(x)],
)
add_examples(
    "Values",
    (make_call("filled", make_tensor([1.0, None]), 9), make_tensor([1.0, 9.0])),
    (make_call("get_valid_mask", make_tensor([1.0, None])), make_tensor([True, False])),
)
