"""A model's chat template: messages become the text that the model was trained to answer."""

from dataclasses import dataclass, field
from typing import Any

from letterpress.model.errors import LetterpressError


@dataclass(frozen=True)
class ChatTemplate:
    source: str  # Jinja, as transformers reads it
    variables: dict[str, str] = field(default_factory=dict)  # such as bos_token and eos_token

    def render(self, messages: list[dict[str, Any]], tools: list[dict[str, Any]] | None = None) -> str:
        """What the model reads before its next turn, with its start token if it has one."""
        from letterpress.model.tokenizers import sandbox  # only a chat loads Jinja

        variables = {"messages": messages, "add_generation_prompt": True, "tools": tools, "documents": None}
        try:
            return sandbox.render(self.source, self.variables | variables, input_size=len(repr([messages, tools])))
        except Exception as error:  # a template is a program, and can fail in any way
            cause = str(error).partition("\n")[0][:200] or type(error).__name__
            raise LetterpressError(f"the model's chat template refuses these messages: {cause}") from error


def default_template(templates: Any, variables: dict[str, str]) -> ChatTemplate | None:
    """transformers keeps one template, or several by name in a list or a dict. A plain chat uses "default"."""
    if isinstance(templates, list):
        templates = {each["name"]: each["template"] for each in templates}
    source = templates.get("default") if isinstance(templates, dict) else templates
    return ChatTemplate(source, variables) if source else None
