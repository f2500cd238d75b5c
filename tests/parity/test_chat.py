"""Prompts equal transformers' apply_chat_template, and what Wick cannot render exactly is refused."""

import json
import random
from pathlib import Path

import pytest
import tokenizers
from files_api import UNSUPPORTED, WickError
from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from text_api import INVALID, Chat, Tokenizer
from transformers import AutoTokenizer

TEMPLATES = sorted(Path(__file__).with_name("templates").glob("*.jinja"))
CONTENTS = [
    "Hello",
    "",
    "  padded\u3000\x1c\n",
    "两行\r\nof text 🕯️",
    "{{ bos_token }} {% if %} \\n %s \0 </s>",
    "<think>\nLet me see.\n</think>\n\nFour.",
    "\n</think>",
    "<tool_response>1</tool_response>",
]
MESSAGES = [{"role": "system", "content": " é1 "}, {"role": "user", "content": "a,b"}]


def conversations():
    generator = random.Random(3)
    for _ in range(150):
        roles = ["system"] * generator.randrange(2) + ["user", "assistant"] * 3
        if generator.random() < 0.2:
            generator.shuffle(roles)
        yield [{"role": role, "content": generator.choice(CONTENTS)} for role in roles[: generator.randint(1, 6)]]


def write_model(folder, **config):
    vocabulary = {"<s>": 0, "</s>": 1, "<eot>": 2}
    tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [])).save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>", **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def assert_same_prompts(folder):
    ours, reference = Chat(folder), AutoTokenizer.from_pretrained(folder)
    for messages in conversations():
        for opens_turn, extra in [(False, {}), (True, {}), (True, {"enable_thinking": False})]:
            fields = {"no_generation_prompt": not opens_turn, "no_thinking": bool(extra)}
            try:
                prompt = reference.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=opens_turn, **extra
                )
            except TemplateError as refusal:
                with pytest.raises(WickError, match=str(refusal)) as error:
                    ours.render(messages, **fields)
                assert error.value.status == INVALID
            else:
                assert ours.render(messages, **fields) == prompt


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_family(path, tmp_path):
    write_model(tmp_path, chat_template=path.read_text())
    assert_same_prompts(tmp_path)


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_million_tokens_of_talk_stay_within_the_limits(path, tmp_path):
    write_model(tmp_path, chat_template=path.read_text())
    messages = [{"role": ["user", "assistant"][i % 2], "content": f" Turn {i}. " + "word " * 200} for i in range(4001)]
    prompt = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    assert Chat(tmp_path).render(messages) == prompt


def test_real_smollm2():
    try:
        for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
            folder = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).parent
    except OSError as error:
        pytest.skip(f"SmolLM2 cannot be downloaded: {error}")
    assert_same_prompts(folder)

    chat, tokenizer, reference = Chat(folder), Tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    for messages in conversations():
        expected = reference.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert tokenizer.encode(chat.render(messages), no_special_tokens=True) == expected


def test_template_file_wins_and_may_have_crlf(tmp_path):
    write_model(tmp_path, chat_template="the config's")
    (tmp_path / "chat_template.jinja").write_bytes(TEMPLATES[-1].read_bytes().replace(b"\n", b"\r\n"))
    assert_same_prompts(tmp_path)


def test_list_of_templates(tmp_path):
    named = [{"name": "tool_use", "template": "{% macro"}, {"name": "default", "template": TEMPLATES[0].read_text()}]
    write_model(tmp_path, chat_template=named)
    assert_same_prompts(tmp_path)


@pytest.mark.parametrize("newer", [{}, {"added_tokens_decoder": {}}])
def test_where_special_tokens_come_from(newer, tmp_path):
    write_model(
        tmp_path,
        chat_template="{{ bos_token }}|{{ eos_token }}|{{ pad_token is defined }}|{{ turn_token }}|{{ add_bos_token }}",
        bos_token={"__type": "AddedToken", "content": "<s>"},
        pad_token=None,
        turn_token="<eot>",
        add_bos_token=True,
        **newer,
    )
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<eot>"}}))
    assert_same_prompts(tmp_path)


def test_token_left_to_a_class_default_is_refused(tmp_path):
    write_model(tmp_path, tokenizer_class="LlamaTokenizer", chat_template="{{ unk_token }}")
    with pytest.raises(WickError, match="unk_token") as error:
        Chat(tmp_path).render(MESSAGES)
    assert error.value.status == UNSUPPORTED


ATOMS = """0 1 2 -1 -3 7 true false none '' 'a' ',' 'é' "\\u00e9\\n" 'role' 'user' '\\x20a\\t' missing x y messages
    messages[0] messages[1].content messages[0].content [] [1,2,3] ['a','b'] (1,2) {'a':1} tools ns.v
    bos_token""".split()
SUFFIXES = """.role .missing .title .items [0] [-1] [5] [1:] [:-1] [::-1] [-9:9:2] [2:0:-1] ['role'] .strip()
    .lstrip('é,a') .split(',') .startswith('a') .endswith('b') .replace(',','--') .upper() .get('role') .get('no',1)
    |length |trim |list |first |last |string |join('-') |default('d') |default('d',true) |capitalize |lower |trim('a')
    |selectattr('role','equalto','user') |rejectattr('role','in',['user'])|list
    |selectattr('no','defined')|list""".split()
TESTS = "defined undefined none string mapping iterable sequence true false boolean eq(1) in([1,'a'])".split()
OPERATORS = [*"+ - * // % ~ == != < <= > >= in and or".split(), "not in"]


def random_expression(generator, depth):
    def part():
        inner = random_expression(generator, depth - 1)
        return f"({inner})" if generator.random() < 0.5 else inner

    forms = [
        lambda: generator.choice(ATOMS),
        lambda: part() + generator.choice(SUFFIXES),
        lambda: part() + generator.choice(SUFFIXES),
        lambda: f"{part()} {generator.choice(OPERATORS)} {part()}",
        lambda: f"{part()} is {generator.choice(['', 'not '])}{generator.choice(TESTS)}",
        lambda: generator.choice([f"not {part()}", f"{part()} if {part()}", f"{part()} if {part()} else {part()}"]),
    ]
    return (generator.choice(forms) if depth > 0 else forms[0])()


def random_statements(generator, depth):
    """Nested tags with every kind of white space control, and variables that shadow one another."""

    def tag(body, ends=("{%", "%}")):
        before, after = generator.choices(["", "", "-", "+"], k=2)
        return f"{ends[0]}{before} {body} {'' if ends[1] == '}}' and after == '+' else after}{ends[1]}"

    def inner():
        return random_statements(generator, depth - 1)

    def value():
        return generator.choice(["x", "y", "ns.v", "bos_token", "1", "0", "x ~ y ~ 'z'"])

    def loop():
        items = generator.choice(["'ab'", "range(3)", "range(2, 0, -1) if x != 1", "missing", "{'k': 1}"])
        field = generator.choice(["index", "revindex0", "last", "length", "previtem", "nextitem"])
        return tag(f"for x in {items}") + f"{{{{ loop.{field} }}}}" + inner() + tag("endfor")

    forms = [
        lambda: "".join(generator.choices([" ", "\n", "\t", "\r\n", "\xa0", "t", "}"], k=generator.randrange(4))),
        lambda: generator.choice(["\n  ", "\n", " "]),
        lambda: tag(value(), ("{{", "}}")),
        lambda: tag("note", ("{#", "#}")),
        lambda: tag(f"set {generator.choice(['x', 'y', 'ns.v', 'bos_token'])} = {value()}"),
        lambda: (
            tag(f"if {value()}") + inner() + tag(f"elif {value()}") + inner() + tag("else") + inner() + tag("endif")
        ),
        lambda: tag("generation") + inner() + tag("endgeneration"),
        loop,
    ]
    return "".join(generator.choice(forms if depth > 0 else forms[:5])() for _ in range(generator.randrange(5)))


@pytest.mark.parametrize(
    ("make", "least_share"),
    [
        (lambda generator: "{{ " + random_expression(generator, generator.randint(1, 3)) + " }}", 0.4),
        (lambda generator: random_statements(generator, 2), 0.9),
    ],
    ids=["expressions", "statements"],
)
def test_random_templates_are_exact_or_refused(make, least_share, tmp_path):
    count = 1200
    generator = random.Random(4)
    write_model(tmp_path)
    reference = AutoTokenizer.from_pretrained(tmp_path)

    rendered = 0
    for _ in range(count):
        template = "{% set ns = namespace(v=2) %}\n" + make(generator)
        (tmp_path / "chat_template.jinja").write_bytes(template.encode())
        try:
            prompt = Chat(tmp_path).render(MESSAGES)
        except WickError:
            continue
        assert prompt == reference.apply_chat_template(MESSAGES, chat_template=template, tokenize=False), template
        rendered += 1
    assert rendered > least_share * count
