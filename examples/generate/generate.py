"""Answers a prompt with a language model that Preheat has compiled. `make generate` runs this."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers
from export import export

BUILD = Path(__file__).resolve().parents[2] / "build"
LONGEST_PROMPT = 256
LONGEST_TEXT = 2048


def build(name: str, target: str) -> None:
    path = BUILD / "models" / name.replace("/", "--") / "model.onnx"
    if not path.exists():
        print(f"Exporting {name}, which takes a few minutes once.", file=sys.stderr)
        export(name, path)
    dims = [f"seq=1..{LONGEST_PROMPT}", f"past=0..{LONGEST_TEXT - 1}", f"total=1..{LONGEST_TEXT}"]
    options = [word for dim in dims for word in ("--dim", dim)] + ["--state", "present.*=past_key_values.*"]
    command = [str(BUILD / "bin/preheat"), "build", str(path), *options, "--target", target, "--tag", "generate"]
    subprocess.run(command, check=True, stdout=sys.stderr)


def generate(prompt: list[int], count: int, stop: int, target: str) -> Iterator[int]:
    command = [str(BUILD / "bin/generate"), "generate", target, *map(str, [count, stop, *prompt])]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield from map(int, process.stdout or [])
    if process.returncode != 0:
        sys.exit(process.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why does bread rise?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--compare", action="store_true", help="fail unless transformers gives the same tokens")
    arguments = parser.parse_args()

    build(arguments.model, arguments.target)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer(text)["input_ids"]
    streamer = transformers.TextStreamer(tokenizer, skip_special_tokens=True)
    tokens = []
    for token in generate(prompt, arguments.tokens, tokenizer.eos_token_id, arguments.target):
        tokens.append(token)
        streamer.put(torch.tensor([token]))
    streamer.end()

    if arguments.compare:
        network = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
        ids = torch.tensor([prompt])
        whole = network.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=arguments.tokens
        )
        if tokens != (expected := whole[0, len(prompt) :].tolist()):
            sys.exit(f"transformers gives other tokens: {tokenizer.decode(expected)!r}")
        print(f"transformers gives the same {len(tokens)} tokens.", file=sys.stderr)


if __name__ == "__main__":
    main()
