"""Puts the benchmark's models in a folder, with their published weights from Hugging Face.

python benchmarks/get_models.py FOLDER [NAME…]

`make models` installs what it needs, and runs it. A file that is there already is kept.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification, DynamicCache

LONGEST = 512  # of a text model's sequences


def download(repository, file, path):
    shutil.copyfile(hf_hub_download(repository, file), path)


def export_image_model(repository, path):
    model = AutoModelForImageClassification.from_pretrained(repository)
    _export(model, lambda given: model(**given)[0], {"pixel_values": torch.zeros(1, 3, 224, 224)}, {}, path)


def export_text_model(loader, repository, path):
    model = loader.from_pretrained(repository, attn_implementation="eager", use_cache=False)
    examples = {name: torch.ones(1, 128, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    axes = {1: torch.export.Dim("seq", max=LONGEST)}
    _export(model, lambda given: model(**given)[0], examples, dict.fromkeys(examples, axes), path)


def export_decode_step(repository, path):
    """Write a language model's step for one token, which takes its keys and values and gives them back longer."""
    model = AutoModelForCausalLM.from_pretrained(repository, attn_implementation="eager", dtype=torch.float32)
    config = model.config
    layers = [(f"key{k}", f"value{k}") for k in range(config.num_hidden_layers)]
    past = {name: torch.zeros(1, config.num_key_value_heads, 16, config.head_dim) for pair in layers for name in pair}

    def step(given):
        cache = DynamicCache([(given[key], given[value]) for key, value in layers])
        logits = model(given["input_ids"], past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    examples = {"input_ids": torch.ones(1, 1, dtype=torch.int64), **past}
    axes = {2: torch.export.Dim("past", max=LONGEST)}
    _export(model, step, examples, dict.fromkeys(past, axes), path)


def quantise_to_4_bits(name, path):
    """Give the matmuls of another of these models weights of 4 bits, in blocks of 32."""
    quantiser = MatMulNBitsQuantizer(onnx.load(fetch(name, path.parent)), block_size=32, is_symmetric=True)
    quantiser.process()
    path.write_bytes(quantiser.model.model.SerializeToString())


class _Exported(torch.nn.Module):
    def __init__(self, model, run):
        super().__init__()
        self.model, self.run = model, run

    def forward(self, given):
        return self.run(given)


def _export(model, run, examples, dynamic_axes, path):
    program = torch.onnx.export(
        _Exported(model, run).eval(),
        kwargs={"given": examples},
        dynamic_shapes={"given": {name: dynamic_axes.get(name) for name in examples}},
        input_names=list(examples),
        verbose=False,
    )
    path.write_bytes(program.model_proto.SerializeToString())


def fetch(name, folder):
    if not (path := folder / f"{name}.onnx").exists():
        MODELS[name](draft := path.with_suffix(".draft"))
        draft.replace(path)
    return path


MODELS = {
    "minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "resnet50": partial(export_image_model, "microsoft/resnet-50"),
    "vit-base": partial(export_image_model, "google/vit-base-patch16-224"),
    "bert-base": partial(export_text_model, AutoModel, "google-bert/bert-base-uncased"),
    "gpt2": partial(export_text_model, AutoModelForCausalLM, "openai-community/gpt2"),
    "smollm2": partial(export_decode_step, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "smollm2-q4": partial(quantise_to_4_bits, "smollm2"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(MODELS)}; by default all")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]!r}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or MODELS:
        print(fetch(name, options.folder), flush=True)


if __name__ == "__main__":
    main()
