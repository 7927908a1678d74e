"""`Ops`. Each module holds some public ops, with their specs, decompositions and mask rules."""

from typing import cast

from tensorops.kernels import Kernels
from tensorops.ops.activations import ActivationOps
from tensorops.ops.arithmetic import ArithmeticOps
from tensorops.ops.attention import AttentionOps
from tensorops.ops.comparison import ComparisonOps
from tensorops.ops.contraction import ContractionOps
from tensorops.ops.control_flow import ControlFlowOps
from tensorops.ops.conversion import ConversionOps
from tensorops.ops.convolution import ConvolutionOps
from tensorops.ops.creation import CreationOps
from tensorops.ops.cumulative import CumulativeOps
from tensorops.ops.extrema import ExtremaOps
from tensorops.ops.functions import FunctionOps
from tensorops.ops.indexing import IndexingOps
from tensorops.ops.inspection import InspectionOps
from tensorops.ops.joining import JoiningOps
from tensorops.ops.losses import LossOps
from tensorops.ops.masks import MaskOps
from tensorops.ops.models import ModelOps
from tensorops.ops.normalization import NormalizationOps
from tensorops.ops.ordering import OrderingOps
from tensorops.ops.padding import PaddingOps
from tensorops.ops.pooling import PoolingOps
from tensorops.ops.quantiles import QuantileOps
from tensorops.ops.random import RandomOps
from tensorops.ops.reduction import ReductionOps
from tensorops.ops.repetition import RepetitionOps
from tensorops.ops.scatter import ScatterOps
from tensorops.ops.selection import SelectionOps
from tensorops.ops.sets import SetOps
from tensorops.ops.shape import ShapeOps
from tensorops.ops.slicing import SlicingOps
from tensorops.ops.softmax import SoftmaxOps
from tensorops.ops.spec import SPECS
from tensorops.ops.statistics import StatisticsOps
from tensorops.ops.transforms import TransformOps
from tensorops.ops.triangles import TriangleOps
from tensorops.protocols import T

__all__ = ["FAMILIES", "OP_NAMES", "Ops"]


class Ops(
    CreationOps[T],
    TriangleOps[T],
    RandomOps[T],
    ConversionOps[T],
    MaskOps[T],
    InspectionOps[T],
    ShapeOps[T],
    JoiningOps[T],
    RepetitionOps[T],
    PaddingOps[T],
    SlicingOps[T],
    IndexingOps[T],
    ScatterOps[T],
    ArithmeticOps[T],
    FunctionOps[T],
    ActivationOps[T],
    ComparisonOps[T],
    SelectionOps[T],
    ReductionOps[T],
    StatisticsOps[T],
    ExtremaOps[T],
    QuantileOps[T],
    CumulativeOps[T],
    OrderingOps[T],
    SetOps[T],
    ContractionOps[T],
    ModelOps[T],
    ConvolutionOps[T],
    PoolingOps[T],
    SoftmaxOps[T],
    NormalizationOps[T],
    LossOps[T],
    AttentionOps[T],
    TransformOps[T],
    ControlFlowOps[T],
):
    """Every op, for one backend whose tensors are of type `T`. Get it from `get_ops`.

    It is also an Array API namespace. Each op takes that backend's tensors, plain or masked.

    >>> ops = get_ops("numpy")
    >>> ops.mean(ops.arange(4)).tolist()
    1.5
    """

    def __init__(self, kernels: Kernels) -> None:
        super().__init__(kernels)
        self.__name__ = f"tensorops.{self.name}"  # Array API consumers expect a module

    def __repr__(self) -> str:
        return f"get_ops({self.name!r})"


FAMILIES: dict[str, tuple[str, ...]] = {}
"""The names of the ops, by family."""
for _mixin in Ops.__mro__:
    for _name in vars(_mixin):
        if _name in SPECS:
            _family = cast("type[Ops]", _mixin)._family
            FAMILIES[_family] = (*FAMILIES.get(_family, ()), _name)

OP_NAMES = tuple(name for names in FAMILIES.values() for name in names)
"""The names of all ops."""
