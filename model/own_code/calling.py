"""Calling an owner's module or function on one text, in a way that leaves it as it was."""

import contextlib
import copy
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from letterpress.model.errors import LetterpressError
from letterpress.model.user_model import read_logits, summary

_borrowing = threading.RLock()  # two loaded models may borrow the same modules


class CallFailed(LetterpressError):
    """The owner's code raised an exception, or gave no logits."""


class OwnCode:
    """A callable from token ids to logits, and the modules that it uses. One thread calls it at a time."""

    def __init__(self, function: Callable[[Tensor], Any], modules: Iterable[nn.Module], is_copy: bool = False) -> None:
        """`is_copy` says that the function is a module which nobody else holds. Otherwise the modules are borrowed."""
        self.function, self.is_copy = function, is_copy
        self.modules = list(dict.fromkeys(part for module in modules for part in module.modules()))
        self.parameters = list(dict.fromkeys(each for part in self.modules for each in part.parameters(recurse=False)))
        self.parameter_count = sum(each.numel() for each in self.parameters)
        self.buffers = [each for part in self.modules for each in part.buffers(recurse=False)]
        default = torch.get_default_device()  # torch keeps it for each thread, so each call sets it again
        self._default_device = contextlib.nullcontext() if default.type == "cpu" else default
        self.device = next((each.device for each in (*self.parameters, *self.buffers)), default)

    def logits(self, tokens: Any, time_first: bool = False) -> Tensor:
        """The logits after each token, or after only the last, in the model's own type and on its device."""
        text = torch.from_numpy(np.array(tokens, np.int64).reshape((-1, 1) if time_first else (1, -1)))
        # A tensor that a borrowed module kept from inference mode would break its owner's training.
        mode, borrowed = (torch.inference_mode, []) if self.is_copy else (torch.no_grad, self.modules)
        with mode(), _borrowed(borrowed), self._default_device:
            try:
                return read_logits(self.function(text.to(self.device)), len(tokens))
            except LetterpressError as error:
                raise CallFailed(str(error)) from error
            except BaseException as error:  # it may even call sys.exit
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                    raise
                raise CallFailed(f"the model raised {summary(error)}") from error

    def replica(self) -> "OwnCode":
        """A copy for another thread, on the same weights. A forward pass may keep what it computes in attributes."""
        module = _copy(self.modules[0], shared=self.parameters)
        return OwnCode(module, [module], is_copy=True)


def own_code(model: Callable[[Tensor], Any], trial_texts: list[list[int]]) -> OwnCode:
    """A copy of a module, so that more training changes nothing. What cannot be copied whole is borrowed."""
    if not isinstance(model, nn.Module):
        return OwnCode(model, _called_modules(model, trial_texts))
    with contextlib.suppress(Exception):  # it may hold a lock or a file, or the device may have no room
        twin = _copy(model).eval()
        code = OwnCode(twin, [twin], is_copy=True)
        if set(_called_modules(twin, trial_texts)) <= set(code.modules):  # a lambda in it still calls the original
            return code
    return OwnCode(model, _called_modules(model, trial_texts))


@contextlib.contextmanager
def _borrowed(modules: list[nn.Module]) -> Iterator[None]:
    """Have the modules to ourselves, with dropout off."""
    with _borrowing if modules else contextlib.nullcontext():
        training = [module for module in modules if module.training]
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True


def _called_modules(function: Callable[[Tensor], Any], trial_texts: list[list[int]]) -> list[nn.Module]:
    """The modules that a call reaches, the outermost first, without those that it makes and drops."""
    owner = getattr(function, "__self__", function)  # a method such as model.forward passes by torch's hooks
    called = weakref.WeakKeyDictionary({owner: None} if isinstance(owner, nn.Module) else {})
    thread = threading.current_thread()

    def note(module: nn.Module, inputs: Any) -> None:
        if threading.current_thread() is thread and module not in called:
            called[module] = None
            stack.enter_context(_borrowed(list(module.modules())))

    with contextlib.ExitStack() as stack, nn.modules.module.register_module_forward_pre_hook(note):
        for text in trial_texts:  # a failed call may show the device that the next one needs
            with contextlib.suppress(CallFailed):
                OwnCode(function, list(called)).logits(text)
                break
    return list(called)


def _copy(module: nn.Module, shared: Iterable[Tensor] = ()) -> nn.Module:
    with _DetachedCopies():
        return copy.deepcopy(module, {id(tensor): tensor for tensor in shared})


class _DetachedCopies(TorchFunctionMode):
    """torch refuses to copy a tensor that a training step computed, such as attention that is kept for plotting."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not arguments[0].is_leaf:
            return arguments[0].detach().clone()
        return function(*arguments, **(keywords or {}))
