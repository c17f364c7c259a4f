"""What the renderer learns from each published chat template that TRL ships: `python -m benchmarks.templates`.

The tokenizer is a stand-in, with a token for each byte and a special token for each tag that the template writes.
"""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import TokenizersBackend

from reasonray.models.proof import prove
from reasonray.models.reasoning import END_THINK, TAG, THINK
from reasonray.models.renderer import Renderer
from reasonray.models.template import TEMPLATE_ERRORS, assistant, user

REPLY = f"{THINK}R{END_THINK}A"


def tokenizer_for(template):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({char: number for number, char in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    tags = {tag for tag in TAG.findall(template) if re.fullmatch(r"<[^'\"]+>|\[/?[A-Z_]+\]", tag)}
    inner.add_special_tokens(sorted(tags - {THINK, END_THINK}))
    inner.add_tokens([THINK, END_THINK])
    return TokenizersBackend(tokenizer_object=inner, bos_token="<BOS>", eos_token="<EOS>", chat_template=template)


def exports_exactly(renderer, tokenizer, arguments):
    """Whether an exported reply with reasoning renders to the tokens that are trained, up to the one that ends it."""
    ids = renderer.recite(REPLY)
    messages = renderer.for_export([user("Q"), assistant(renderer.reply_text(ids))])
    rendered = tokenizer.apply_chat_template(messages, tokenize=False, **arguments)
    return rendered.startswith(renderer.decode(renderer.opening([user("Q")]) + ids[:-1]))


def describe(template, arguments):
    tokenizer = tokenizer_for(template)
    try:
        renderer = Renderer(tokenizer, arguments)
        prove(renderer)
    except TEMPLATE_ERRORS as error:
        return f"REFUSED: {error}"
    traits = {
        "parts": renderer.template.wants_parts,
        "no system": not renderer.template.has_system,
        "rewrites": renderer.rewrites,
        "export differs": not exports_exactly(renderer, tokenizer, arguments),
    }
    taught = [repr(renderer.decode(renderer.recite(reply))) for reply in ("A", REPLY)]
    return "  ".join([*taught, *(name for name, has in traits.items() if has)])


def main():
    folder = Path(find_spec("trl").origin).with_name("chat_templates")
    names_by_result = {}
    paths = [path for path in sorted(folder.glob("*.jinja")) if "training" not in path.stem]
    for path in paths:
        template = path.read_text(encoding="utf-8")
        switches = [{"enable_thinking": on} for on in (True, False)] if "enable_thinking" in template else [{}]
        for arguments in switches:
            suffix = "".join("+" if on else "-" for on in arguments.values())
            names_by_result.setdefault(describe(template, arguments), []).append(path.stem + suffix)
    for result, names in names_by_result.items():
        print(*names, f"\n    {result}")
    counts = {result: len(names) for result, names in names_by_result.items()}
    print(f"{len(paths)} templates, in {sum(counts.values())} settings: + has thinking on, and - has it off")
    for trait in ("REFUSED", "rewrites", "export differs"):
        print(f"{trait}: {sum(count for result, count in counts.items() if trait in result)}")
    sys.exit(1 if any("REFUSED" in result for result in counts) else 0)


if __name__ == "__main__":
    main()
