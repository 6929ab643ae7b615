"""letterpress import"""

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from letterpress.model.config import Activation, AttentionScale, Norm, NormPlace, QkNorm, SamplerName
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.guessing.settings import (
    PositionKind,
    QkvGrouping,
    QkvOrder,
    Settings,
    TokenScale,
    Use,
    Which,
)

if TYPE_CHECKING:
    from letterpress.model.storage.model import Model

BYTES_PER_THREAD = 1 << 24  # on the small products of a small model, more threads mostly wait for each other


def import_checkpoint(
    context: typer.Context,
    checkpoint: Annotated[
        Path, typer.Argument(help="A .pt, .pth, .pkl or .safetensors file, or a folder in Hugging Face's format.")
    ],
    out: Annotated[Path, Option(help="The model folder to write.")],
    corpus: Annotated[list[Path] | None, Option(help="The text that it was trained on; may be repeated.")] = None,
    vocab: Annotated[Path | None, Option(help="meta.pkl, a JSON list or map of tokens, or a tokenizer.json.")] = None,
    window: Annotated[int | None, Option(min=1, help="The most tokens that the model was given at once.")] = None,
    lines: Annotated[bool | None, Option(help="Whether token 0 starts and ends each sample, as in makemore.")] = None,
    sampler: Annotated[SamplerName | None, Option(help="The folder's default, if not the owner's usual.")] = None,
    heads: Annotated[int | None, Option(min=1)] = None,
    activation: Activation | None = None,
    attention_scale: Annotated[AttentionScale | None, Option(help="Scores are divided by the root of this.")] = None,
    causal: Annotated[
        Literal["yes", "no"] | None, Option(help="Whether each token sees those before it, and none after.")
    ] = None,
    norm: Norm | None = None,
    norm_epsilon: Annotated[float | None, Option(min=0, max=1)] = None,
    norm_place: Annotated[NormPlace | None, Option(help="Before each half of a block, or after its sum.")] = None,
    attention_norm: Annotated[Which | None, Option(help="Which of a block's norms is attention's.")] = None,
    final_norm: Annotated[Use | None, Option(help="Whether the code calls the norm outside the blocks.")] = None,
    positions: PositionKind | None = None,
    position_base: Annotated[float | None, Option(min=1, help="Of sinusoids or rotary angles.")] = None,
    token_scale: Annotated[TokenScale | None, Option(help="Token vectors are multiplied by this.")] = None,
    qkv_order: Annotated[QkvOrder | None, Option(help="The order of queries, keys and values.")] = None,
    qkv_grouping: Annotated[QkvGrouping | None, Option(help="Whether that order repeats for each head.")] = None,
    gate: Annotated[Which | None, Option(help="Which input of a gated MLP goes through the activation.")] = None,
    qk_norm: Annotated[QkNorm | None, Option(help="The kind of norm on each head's queries and keys.")] = None,
    threads: Annotated[int | None, Option(min=1, help="By default one, and more for a large file.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the model in --out.")] = False,
) -> None:
    """Convert a checkpoint into a model folder. What the file does not show is worked out from the corpus, or asked."""
    from letterpress.model.storage.folder import check_vacant, write_model

    check_vacant(out, replace=force)
    command = shlex.join(["letterpress", *sys.argv[1:]])
    settings = {name: context.params[name] for name in Settings._fields if context.params[name] is not None}
    if checkpoint.is_dir():
        others = [*settings.values(), corpus or None, vocab, lines, causal]
        model = _from_folder(checkpoint, window, sampler, others)
    else:
        from letterpress.model.hardware import prepare, usable_cores
        from letterpress.model.importing.convert import Request, convert

        prepare("cpu", threads or min(usable_cores(), 1 + checkpoint.stat().st_size // BYTES_PER_THREAD))
        is_causal = None if causal is None else causal == "yes"
        request = Request(command, checkpoint, corpus or [], vocab, settings, window, lines, is_causal, sampler)
        model = convert(request, report=lambda progress: print(f"{progress}...", file=sys.stderr))
    model.origin["command"] = command
    write_model(model, out, replace=force)

    facts = {"sampler": model.defaults.sampler, "verification": model.verification}
    for subject, decision in (model.origin["decisions"] | facts).items():
        print(f"{subject + ':':<17}{decision}")
    print(f"Wrote {model.architecture.parameters:,} parameters.")
    print(f"Serve them with: letterpress serve --model {shlex.quote(str(out))}")


def _from_folder(folder: Path, window: int | None, sampler: SamplerName | None, other_flags: list[Any]) -> "Model":
    from letterpress.model.importing.hugging_face.convert import read_hugging_face
    from letterpress.model.importing.hugging_face.files import FolderFiles
    from letterpress.model.storage.folder import is_hugging_faces

    if not is_hugging_faces(folder):
        raise LetterpressError(f"{folder} is a folder; name the checkpoint file in it")
    if any(flag is not None for flag in other_flags):
        raise LetterpressError("a Hugging Face folder records its settings; only --window and --sampler apply")
    model = read_hugging_face(FolderFiles(folder), window)
    model.defaults = dataclasses.replace(model.defaults, sampler=sampler or model.defaults.sampler)
    return model
