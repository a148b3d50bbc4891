"""Measure `ferrule check` on a checkout of huggingface/candle.

python benchmarks/check_candle.py crate CHECKOUT        # time, memory, errors and the share of known ranks
python benchmarks/check_candle.py mutations CHECKOUT    # the share of mutants that are caught

The mutants aren't run. Each kind is one that Candle must refuse wherever it is reached with these
configs, and only lines that the model reaches with its config are mutated.
"""

import json
import random
import re
import resource
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

from ferrule.check import models
from ferrule.check.analysis import Analysis, room_to_work
from ferrule.check.results import Results
from ferrule.check.source.program import Program

TOKENS = ("u32", "3 7")
#: The file, the struct, the source of the config, the inputs, and text that marks the lines that a run misses.
MODELS = [
    (
        "bert",
        "BertModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        ("input_ids", "token_type_ids"),
        "struct BertPredictionHeadTransform",
    ),
    (
        "distilbert",
        "DistilBertModel",
        "distilbert/distilbert-base-uncased",
        ("input_ids",),
        "struct DistilBertPredictionHeadTransform",
    ),
    ("t5", "T5ForConditionalGeneration", "google-t5/t5-small", ("input_ids", "decoder_input_ids"), None),
    ("llama", "Llama", "HuggingFaceTB/SmolLM2-135M-Instruct", ("x",), None),
]
#: Blocks and lines that these configs and a first call don't reach.
UNREACHED = re.compile(
    r"impl T5DenseGatedActDense \{.*?\n\}|if self\.use_flash_attn \{.*?\} else|if let Some\(\(\w*cache_k.*?\n {12}\}"
    r"|pub fn forward_input_embed.*?\n {4}\}|impl Cache \{.*?\n\}|impl T5EncoderModel \{.*?\n\}"
    r"|[^\n]*(lm_head|3 => )[^\n]*|Some\(linear_no_bias\(.*?\)\?",
    re.DOTALL,
)
MUTATIONS = [
    ("axis", r"\.transpose\((\d), \d\)", r".transpose(\1, 5)"),
    ("axis", r"\.transpose\(1, 2\)", r".transpose(1, 3)"),
    ("axis", r"\.(unsqueeze|dim|narrow|squeeze)\(\d", r".\1(6"),
    ("axis", r"(matmul\(&\w+)\.t\(\)\?", r"\1"),
    ("rank", r"let \((\w+), (\w+)\) = (\w+)\.dims2", r"let (\1, \2, _) = \3.dims3"),
    ("rank", r"let \((\w+), (\w+), (\w+)\) = (\w+)\.dims3", r"let (\1, \2, \3, _) = \4.dims4"),
    ("rank", r"\.matmul\(", r".unsqueeze(0)?.matmul("),
    ("reshape", r"\.reshape\(\((\w+), ", r".reshape((\1 + 1, "),
    ("reshape", r"(\.reshape\(\([^()]*, self\.\w+)\)\)", r"\1 * 2))"),
    (
        "layer size",
        r"\b(linear|linear_no_bias|layer_norm|RmsNorm::new|T5LayerNorm::load)\((\s*[\w.]+),",
        r"\1(\2 + 1,",
    ),
    ("layer size", r"\b(linear|linear_no_bias)\((\s*[\w.]+,\s*[\w.]+),", r"\1(\2 * 2,"),
]


def crate(checkout):
    start = time.process_time()
    results = Results([checkout / "candle-transformers" / "src"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.process_time() - start:.1f} s of CPU time, {peak:.0f} MB", results.coverage())
    for found in results.findings:
        if found.severity == "error" or found.rule == "not-analysed":
            print(f"{found.file}:{found.line}: {found.message}")


def caught(program, name, request):
    """Whether the file's own functions, or the model with its config, prove an error."""
    with room_to_work():
        analysis = Analysis(program)
        [(cls, constructor)] = models.find(program, name)
        models.run_forward(analysis, cls, models.build(analysis, cls, constructor, request)[0], request)
        if not any(found.severity == "error" for found in analysis.findings()):
            analysis.analyse(cls.module.functions)
    return any(found.severity == "error" for found in analysis.findings())


def mutations(checkout, most=30):
    part = whole = 0
    for file, name, repository, inputs, end in MODELS:
        path = checkout / "candle-transformers" / "src" / "models" / f"{file}.rs"
        source, config = (
            path.read_text(),
            json.loads(Path(hf_hub_download(repository, "config.json")).read_text()),
        )
        config |= dict.fromkeys(("num_hidden_layers", "n_layers", "num_layers"), 1)
        request, program = models.Request([config], inputs=dict.fromkeys(inputs, TOKENS)), Program([path])
        assert not caught(program, name, request)
        skipped = [found.span() for found in UNREACHED.finditer(source)] + [
            (source.index(end) if end else len(source), len(source))
        ]
        sites = [
            (kind, found, found.expand(new))
            for kind, old, new in MUTATIONS
            for found in re.finditer(old, source)
            if not any(start <= found.start() < stop for start, stop in skipped)
        ]
        missed, chosen = [], random.Random(0).sample(sites, min(most, len(sites)))
        for kind, found, new in chosen:
            if not caught(
                program.with_source(path, source[: found.start()] + new + source[found.end() :]),
                name,
                request,
            ):
                missed.append((kind, source.count("\n", 0, found.start()) + 1))
        print(f"{name}: {len(chosen) - len(missed)} of {len(chosen)} caught; missed {missed}", flush=True)
        part, whole = part + len(chosen) - len(missed), whole + len(chosen)
    print(f"{part} of {whole}: {part / whole:.0%}")


if __name__ == "__main__":
    {"crate": crate, "mutations": mutations}[sys.argv[1]](Path(sys.argv[2]))
