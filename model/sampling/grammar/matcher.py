"""llguidance's C interface, which compiled code can call without the GIL. The layouts are those of llguidance.h."""

import ctypes
import json
import re
import weakref
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np
from llguidance import _lib
from llvmlite import binding
from numba import types

from letterpress.model.errors import LetterpressError
from letterpress.model.sampling.grammar.errors import GrammarError, NothingToWrite

# llguidance counts its work in "fuel", of which a millisecond burns 15,000 to 50,000.
MAX_COMPILE_FUEL, MAX_STEP_FUEL = 1_000_000, 200_000
SMALL_VOCABULARY, MAX_SMALL_STEP_FUEL = 1000, 40_000  # a mask over so few tokens needs less
MAX_LEXER_STATES, MAX_GRAMMAR_SYMBOLS = 100_000, 100_000
# llguidance does not tell a matcher's memory, so it is estimated. Unicode classes over many tokens take the most.
MIN_BYTES, UNICODE_BYTES, BYTES_PER_SOURCE_BYTE = 128_000, 1_000_000, 50
# A mask takes in all the tokens that match one of these at once, wherever the grammar allows every such text.
IN_STRING = rb'[^"\\\x00-\x1F\x7F]'
SLICES = [b"[a-z ]{1,16}", b"[a-zA-Z ]{1,16}", IN_STRING + b"{1,10}", IN_STRING + b"{1,30}", IN_STRING + b"+"]
# From llguidance's messages to ours.
CAUSES = {
    r"Unimplemented keys: \[(.*)\]": r"has a schema with \1, which is not supported",
    r"oneOf constraints": "has a schema with a oneOf whose options may overlap; if any of them will do, use anyOf",
    r"lookarounds not supported": "has ^ or $ away from its ends, which is not supported",
    r"nested parentheses|recursion limit": "is nested too deeply",
    r"(?m)^error: (.*)": r"is not a valid regular expression: \1",
    r"Unsatisfiable schema: (.*)": r"has a schema that no JSON satisfies: \1",
    r"(?i)fuel|too (many|big|large)|max is|Unable to determine": "is too large: it takes more work than the limit",
    r"(.*)": r"cannot be used: \1",
}

_library = ctypes.CDLL(_lib.__file__)


class _TokenizerInit(ctypes.Structure):
    _fields_ = [
        ("vocab_size", c_uint32),
        ("tok_eos", c_uint32),
        ("token_lens", c_void_p),
        ("token_bytes", c_char_p),
        ("tokenizer_json", c_char_p),
        ("tokenize_assumes_string", c_bool),
        ("tokenize_fn", c_void_p),
        ("use_approximate_greedy_tokenize_fn", c_bool),
        ("tokenize_user_data", c_void_p),
        ("slices", c_void_p),
    ]


class _ConstraintInit(ctypes.Structure):
    _fields_ = [
        ("tokenizer", c_void_p),
        ("log_buffer_level", c_uint32),
        ("log_stderr_level", c_uint32),
        ("ff_tokens_ok", c_bool),
        ("backtrack_ok", c_bool),
        ("max_items_in_row", c_size_t),
        ("initial_lexer_fuel", c_uint64),
        ("step_lexer_fuel", c_uint64),
        ("step_max_items", c_size_t),
        ("max_lexer_states", c_size_t),
        ("max_grammar_size", c_size_t),
        ("precompute_large_lexemes", c_bool),
        ("verbose_errors", c_bool),
    ]


def _for_python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, _library))


def _for_compiled_code(name: str, result: Any, *arguments: Any) -> Any:
    """Compiled code finds the function by its name, so cached machine code holds no address."""
    binding.add_symbol(name, ctypes.cast(_library[name], c_void_p).value)
    return types.ExternalFunction(name, result(*arguments))


_new_tokenizer = _for_python("llg_new_tokenizer", c_void_p, c_void_p, c_char_p, c_size_t)
_free_tokenizer = _for_python("llg_free_tokenizer", None, c_void_p)
_set_defaults = _for_python("llg_constraint_init_set_defaults", None, c_void_p, c_void_p)
_new_matcher = _for_python("llg_new_matcher", c_void_p, c_void_p, c_char_p, c_char_p)
_get_error = _for_python("llg_matcher_get_error", c_char_p, c_void_p)
free_matcher = _for_python("llg_free_matcher", None, c_void_p)

# Each takes a matcher's address first. Those that return int32 return -1 once the matcher has failed.
_ADDRESS = _COUNT = types.intp
clone = _for_compiled_code("llg_clone_matcher", _ADDRESS, _ADDRESS)
compute_mask = _for_compiled_code("llg_matcher_compute_mask_into", types.int32, _ADDRESS, _ADDRESS, _COUNT)
consume_tokens = _for_compiled_code("llg_matcher_consume_tokens", types.int32, _ADDRESS, _ADDRESS, _COUNT)
validate_tokens = _for_compiled_code("llg_matcher_validate_tokens", types.int32, _ADDRESS, _ADDRESS, _COUNT)
is_accepting = _for_compiled_code("llg_matcher_is_accepting", types.uint8, _ADDRESS)
rollback = _for_compiled_code("llg_matcher_rollback", types.int32, _ADDRESS, _COUNT)


class MatcherTokens:
    """A vocabulary in llguidance's form. The last piece stands for the end of the text."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        lengths = np.array(list(map(len, pieces)), np.uint32)
        init = _TokenizerInit(len(pieces), len(pieces) - 1, lengths.ctypes.data, b"".join(pieces))
        init.use_approximate_greedy_tokenize_fn = True  # so that it allows every spelling of a text, and forces none
        slices = (c_char_p * (len(SLICES) + 1))(*SLICES)
        init.slices = ctypes.addressof(slices)
        self.are_few = len(pieces) < SMALL_VOCABULARY
        message = ctypes.create_string_buffer(200)
        self.address = _new_tokenizer(ctypes.byref(init), message, len(message))
        if not self.address:
            raise LetterpressError(f"llguidance refuses the vocabulary: {message.value.decode(errors='replace')}")
        weakref.finalize(self, _free_tokenizer, self.address).atexit = False


class Matcher:
    """A compiled grammar at the start of a text. Once it is shared it is only cloned, so it has no history."""

    def __init__(self, tokens: MatcherTokens, grammar: dict[str, Any]) -> None:
        """`grammar` holds a `lark_grammar` or a `json_schema`."""
        self._tokens, init = tokens, _ConstraintInit()
        _set_defaults(ctypes.byref(init), tokens.address)
        init.log_stderr_level, init.verbose_errors = 0, False
        init.initial_lexer_fuel = MAX_COMPILE_FUEL
        init.step_lexer_fuel = MAX_SMALL_STEP_FUEL if tokens.are_few else MAX_STEP_FUEL
        init.max_lexer_states, init.max_grammar_size = MAX_LEXER_STATES, MAX_GRAMMAR_SYMBOLS
        source = json.dumps({"grammars": [grammar]}).encode()
        self.address = _new_matcher(ctypes.byref(init), b"llguidance", source)
        has_unicode_class = not tokens.are_few and b"p{" in source
        self.nbytes = (UNICODE_BYTES if has_unicode_class else MIN_BYTES) + BYTES_PER_SOURCE_BYTE * len(source)
        weakref.finalize(self, free_matcher, self.address).atexit = False  # other threads may still generate then
        if error := error_of(self.address):
            raise error


def error_of(matcher: int) -> GrammarError | None:
    """Why the matcher at this address has failed, if it has."""
    message = _get_error(matcher)
    if message is None:
        return None
    if message.startswith(b"NoExtension"):
        return NothingToWrite()
    text = message.decode(errors="replace")
    return next(GrammarError(found.expand(cause)) for key, cause in CAUSES.items() if (found := re.search(key, text)))
