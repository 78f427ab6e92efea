"""The standard pipeline."""

from tilegate.passes.graph.copy_carries import CopyCarries
from tilegate.passes.graph.cse import Cse
from tilegate.passes.graph.dce import Dce
from tilegate.passes.graph.fold_constants import FoldConstants
from tilegate.passes.graph.fuse import Fuse
from tilegate.passes.graph.inline_functions import InlineFunctions
from tilegate.passes.graph.inline_primitives import InlinePrimitives
from tilegate.passes.graph.normalize import Normalize
from tilegate.passes.graph.resolve_globals import ResolveGlobals
from tilegate.passes.graph.simplify import Simplify
from tilegate.passes.legalise.narrow_floats import NarrowFloats
from tilegate.passes.legalise.offload import Offload
from tilegate.passes.machine.allocate import Allocate
from tilegate.passes.machine.double_buffer import DoubleBuffer
from tilegate.passes.machine.insert_sync import InsertSync
from tilegate.passes.machine.split_cores import SplitCores
from tilegate.passes.memory.place_tensors import PlaceTensors
from tilegate.passes.memory.stripe import StripeChains
from tilegate.passes.quantised.lower_quantised import LowerQuantised
from tilegate.passes.tile.assign_memory import AssignMemory
from tilegate.passes.tile.generate_moves import GenerateMoves
from tilegate.passes.tile.infer_dyn_shape import InferDynShape
from tilegate.passes.tile.plan_tiles import PlanTiles
from tilegate.passes.tile.tile import Tile
from tilegate.pipeline import PassSequence

_LEGALISE = ResolveGlobals(), Normalize(), LowerQuantised(), NarrowFloats()
STANDARD = PassSequence(
    "standard",
    (
        PassSequence("graph", (*_LEGALISE, FoldConstants(), Simplify(), Cse(), Offload(), Fuse())),
        PassSequence("inline", (InlinePrimitives(), Dce())),
        PassSequence("flatten", (InlineFunctions(), StripeChains(), CopyCarries(), PlaceTensors())),
        PassSequence("tiles", (PlanTiles(), Tile(), AssignMemory(), GenerateMoves(), InferDynShape())),
        PassSequence("machine", (SplitCores(), DoubleBuffer(), Allocate(), InsertSync())),
    ),
)
