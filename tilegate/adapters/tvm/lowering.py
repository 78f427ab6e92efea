"""Makes a snapshot runnable by as few of TVM's passes as will do. None optimises, so those that do are not trusted."""

import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from tilegate.adapters.recordings.wire import Unsupported
from tilegate.adapters.tvm.modules import attribute, functions, symbol_of

Kernel = Callable[..., Any]

_PACKED = 1  # the calling convention of a kernel that `MakePackedAPI` has been through
_CPU = tvm.target.Target({"kind": "llvm", "opt-level": 0})
_TARGET = _CPU.with_host(_CPU)

_compiled: dict[tuple[str, int], Kernel] = {}  # by name and structural hash: most passes leave most kernels alone


def lower_relax(module: Any) -> Any:
    """Return a module from which the virtual machine's code can be generated."""
    transform = relax.transform
    if module.attrs is not None and module.attrs.get("external_mods"):
        raise Unsupported("it calls code that an external compiler generated")
    passes = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan(), transform.LambdaLift()]
    passes += [transform.LegalizeOps(), transform.ToNonDataflow(), transform.RemovePurityChecking()]
    passes += [transform.CallTIRRewrite(), transform.LowerAllocTensor(), transform.LowerRuntimeBuiltin()]
    if "vm.builtin.check_tensor_info" not in external_calls(module):
        passes += [transform.ComputePrimValue(), transform.VMShapeLower()]
    with _TARGET:
        return _through([*passes, transform.AttachGlobalSymbol()], module)


def external_calls(module: Any) -> set[str]:
    """Name the packed functions that its Relax functions call."""
    found: set[str] = set()
    for function in functions(module, relax.Function).values():
        tvm_ffi.structural_walk(function, (relax.ExternFunc, lambda callee: found.add(str(callee.global_symbol))))
    return found


def build_kernels(module: Any) -> dict[str, Kernel]:
    """Compile a module's kernels for this processor, and return the public ones by their symbols."""
    kernels = functions(module, tirx.PrimFunc)
    for function in kernels.values():
        if (target := attribute(function, "target")) is not None and target.kind.name not in ("llvm", "c"):
            raise Unsupported(f"its kernels are for {target.kind.name}, and only those for a CPU can be run")
    shared = tvm_ffi.structural_hash(list(kernels.values())) if any(map(_calls_a_kernel, kernels.values())) else 0
    symbols = {name: symbol_of(each) for name, each in kernels.items()}
    keys = {name: (str(symbols[name]), tvm_ffi.structural_hash(kernels[name]) ^ shared) for name in kernels}
    public = [name for name in kernels if symbols[name] is not None]
    if missing := [name for name in public if keys[name] not in _compiled]:
        wanted = kernels if shared else {name: kernels[name] for name in missing}
        built = _built(tvm.IRModule({module.get_global_var(name): each for name, each in wanted.items()}), shared)
        _compiled.update((keys[name], built[name]) for name in missing)
    return {str(symbols[name]): _compiled[keys[name]] for name in public}


def _built(module: Any, shared: int) -> dict[str, Kernel]:
    try:
        return _generated(_lower_tir(module), shared)
    except Exception:
        if any(map(_is_for_other_hardware, module.functions.values())):
            raise Unsupported("its kernels use threads or instructions that this processor lacks") from None
        raise


def _generated(lowered: Any, shared: int) -> dict[str, Kernel]:
    """Generate code for those kernels that do not come out as earlier ones did."""
    kernels = functions(lowered, tirx.PrimFunc)
    keys = {name: (name, tvm_ffi.structural_hash(each) ^ shared) for name, each in kernels.items()}
    symbols = {name: symbol for name, each in kernels.items() if (symbol := symbol_of(each))}
    if missing := [name for name in symbols if keys[name] not in _compiled]:
        part = lowered if shared else tvm.IRModule({lowered.get_global_var(name): kernels[name] for name in missing})
        library = _linked(tvm.get_global_func("target.build.llvm")(part, _CPU))
        _compiled.update((keys[name], library.get_function(symbols[name])) for name in missing)
    return {name: _compiled[keys[name]] for name in symbols}


def _linked(code: Any) -> Any:
    """Load code as a shared library if a linker is at hand. TVM's JIT always optimises, in four times the time."""
    with tempfile.TemporaryDirectory(prefix="tilegate-") as folder:
        code.write_to_file(compiled := f"{folder}/kernels.o")
        try:
            subprocess.run(["cc", "-shared", "-o", library := f"{folder}/kernels.so", compiled, "-lm"], check=True)
            return tvm.runtime.load_module(library)
        except (OSError, RuntimeError, subprocess.CalledProcessError):
            return code


def _lower_tir(module: Any) -> Any:
    is_packed = any(attribute(each, "calling_conv") == _PACKED for each in module.functions.values())
    blocks, transform = s_tir.transform, tirx.transform
    passes = [transform.FP8StorageLegalize(), transform.BF16StorageLegalize()]
    passes += [transform.LowerTVMBuiltin(), transform.LowerIntrin()]
    if not is_packed:
        passes[:0] = [
            blocks.CanonicalizeLoop(),
            blocks.LowerInitBlock(),
            blocks.PlanAndUpdateBufferAllocationLocation(),
            blocks.ConvertBlocksToOpaque(),
            blocks.LowerMatchBuffer(),
            blocks.LowerOpaqueBlock(),
            transform.FlattenBuffer(),
            transform.BF16ComputeLegalize(),
            transform.FP8ComputeLegalize(),
            transform.VectorizeLoop(False),
            transform.MakePackedAPI(),
        ]
    target = _CPU if is_packed else _TARGET
    retargeted = {
        name: each.with_attr("target", target if attribute(each, "global_symbol") else _CPU)
        for name, each in module.functions.items()
    }
    return _through(passes, tvm.IRModule(retargeted))


def _through(passes: list[Any], module: Any) -> Any:
    for each in passes:
        module = each(module)
    return module


def _calls_a_kernel(function: Any) -> bool:
    callees: list[Any] = []
    tvm_ffi.structural_walk(function.body, (tvm.ir.GlobalVar, callees.append))
    return bool(callees)


def _is_for_other_hardware(function: Any) -> bool:
    target = attribute(function, "target")
    is_cross = target is not None and target.attrs.get("mtriple", _triple()) != _triple()
    return is_cross or any(word in function.script() for word in ("thread_binding", "launch_thread", "llvm_"))


def _triple() -> str:
    return str(tvm.target.codegen.llvm_get_system_triple())
