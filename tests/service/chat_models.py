"""A tiny random Llama in Hugging Face's format, with a chat template."""

import torch
import transformers

from tests.model.vocabularies import llama_2

TEMPLATE = """{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}
{% for each in messages %}[{{ each.role }}] {{ each.content }}
{%- for call in each.tool_calls %}{{ call.id }}{{ call.function | tojson }}{% endfor %}{{ each.tool_call_id }}
{% endfor %}[assistant]"""


def chat_model(folder, window, template=TEMPLATE, library=None):
    """Save it, and return transformers' own model and tokenizer."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=library or llama_2(), bos_token="<s>", eos_token="</s>", chat_template=template
    )
    sizes = {"hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), max_position_embeddings=window, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
