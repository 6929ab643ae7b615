"""A training step beside the plain eager loop's, on the default shape."""

from collections.abc import Iterator

import torch
from torch.nn import functional

from benchmarks.load import repeat
from letterpress.model.gpt import GPT
from letterpress.model.hardware import prepare
from letterpress.model.locating import open_model
from letterpress.model.training.lessons import Lesson
from letterpress.model.training.recipe import Recipe
from letterpress.model.training.rows import Rows
from letterpress.model.training.trainer import Trainer


def figures(seconds: int) -> Iterator[tuple[str, str]]:
    device, model = prepare("cpu", None), open_model(None)
    shape = model.architecture
    recipe, rows = Recipe(shape, steps=10_000), torch.randint(shape.vocabulary_size, (1000, shape.window + 1))
    lesson = Lesson(Rows.of_tokens(rows.flatten(), length=shape.window + 1, step=shape.window + 1))
    gpt = GPT.from_tensors(shape, model.tensors).to(device).requires_grad_()
    optimizer = torch.optim.AdamW(gpt.parameters(), 1e-3)

    def plain_step() -> float:
        batch = rows[torch.randint(len(rows), (recipe.batch,))].to(device)
        logits = gpt(batch[:, :-1], torch.nn.Dropout(recipe.dropout))
        loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def milliseconds(step) -> float:
        step()
        return repeat(lambda: bool(step()), seconds).p50 * 1e3

    plain, trainer = milliseconds(plain_step), Trainer(recipe, model, device)
    yield "The plain loop's step, with AdamW in float32", f"{plain:.0f} ms"
    for in_bfloat16 in dict.fromkeys([trainer.in_bfloat16, False]):
        trainer.in_bfloat16 = in_bfloat16
        ours = milliseconds(lambda: trainer.step(lesson))
        yield f"Our step in {'bfloat16' if trainer.in_bfloat16 else 'float32'}", f"{ours:.0f} ms ({plain / ours:.2f}x)"
