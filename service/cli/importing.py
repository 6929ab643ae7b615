"""letterpress import"""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from letterpress.model.config import Activation, AttentionScale


def import_checkpoint(
    checkpoint: Annotated[
        Path, typer.Argument(help="A .pt, .pth or .safetensors file, or a Hugging Face GPT-2 folder.")
    ],
    out: Annotated[Path, Option(help="The model folder to write.")],
    corpus: Annotated[list[Path] | None, Option(help="The text that it was trained on; may be repeated.")] = None,
    vocab: Annotated[Path | None, Option(help="meta.pkl, a JSON list or map of letters, or a tokenizer.json.")] = None,
    heads: Annotated[int | None, Option(min=1)] = None,
    activation: Activation | None = None,
    attention_scale: Annotated[
        AttentionScale | None, Option(help="Scores are divided by the square root of this.")
    ] = None,
    lines: Annotated[bool | None, Option(help="Whether token 0 starts and ends each sample, as in makemore.")] = None,
    window: Annotated[int | None, Option(min=1, help="If it is shorter than the position table.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the model in --out.")] = False,
) -> None:
    """Convert a checkpoint into a model folder. What the file does not record is worked out from the corpus."""
    from letterpress.model.hardware import prepare
    from letterpress.model.importing.convert import Flags, convert
    from letterpress.model.storage.folder import check_vacant, write_model

    check_vacant(out, replace=force)
    prepare("cpu", None)
    model = convert(checkpoint, corpus or [], vocab, Flags(heads, activation, attention_scale, lines, window))
    model.origin["command"] = shlex.join(["letterpress", *sys.argv[1:]])
    write_model(model, out, replace=force)
    for subject, decision in model.origin["decisions"].items():
        print(f"{subject + ':':<17}{decision}")
    print(f"Wrote {model.architecture.parameters:,} parameters.")
    print(f"Serve them with: letterpress serve --model {shlex.quote(str(out))}")
