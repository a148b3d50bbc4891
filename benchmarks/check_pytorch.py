"""Hold `ferrule check` against real runs of transformers' models.

python benchmarks/check_pytorch.py soundness    # every fact against a trace, and the share of proven ranks
python benchmarks/check_pytorch.py mutations    # of the mutants that fail when run, the share that is caught
"""

import ast
import inspect
import json
import random
import sys
import tempfile
import types
from pathlib import Path

import torch
import transformers

from ferrule.check import models, record, traces
from ferrule.check.analysis import Analysis, room_to_work
from ferrule.check.results import Results
from ferrule.check.source.program import Program

SIZES = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 80}
TEXT = SIZES | {"vocab_size": 101, "max_position_embeddings": 64}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0}
IMAGE = SIZES | {"image_size": 32, "patch_size": 8}
TOKENS, PIXELS = {"input_ids": ("i64", (3, 7))}, {"pixel_values": ("f32", (2, 3, 32, 32))}
STAGES = {"hidden_sizes": [12, 20], "depths": [1, 1]}
MODELS = {
    "BertModel": (TEXT, TOKENS),
    "DistilBertModel": (
        {"dim": 48, "n_layers": 1, "n_heads": 4, "hidden_dim": 80, "vocab_size": 101},
        TOKENS,
    ),
    "GPT2Model": ({"n_embd": 48, "n_layer": 1, "n_head": 4, "vocab_size": 101}, TOKENS),
    "LlamaModel": (DECODER, TOKENS),
    "GPTNeoXModel": (TEXT, TOKENS),
    "OPTModel": (TEXT | {"ffn_dim": 80, "word_embed_proj_dim": 48}, TOKENS),
    "T5EncoderModel": (
        {"d_model": 48, "d_kv": 10, "d_ff": 80, "num_layers": 1, "num_heads": 4, "vocab_size": 101},
        TOKENS,
    ),
    "MPNetModel": (TEXT | {"num_attention_heads": 12}, TOKENS),
    "ViTModel": (IMAGE, PIXELS),
    "ResNetModel": (STAGES | {"embedding_size": 8}, PIXELS),
    "ConvNextModel": (STAGES | {"num_stages": 2}, PIXELS),
}
#: For each operation, the wrong forms of its arguments.
MUTATIONS = {
    ("transpose", "permute", "unsqueeze", "flatten"): ("axis", lambda args: [*args[:-1], f"{args[-1]} + 1"]),
    ("transpose", "permute", "softmax", "cat", "mean"): (
        "axis",
        lambda args: [*args[:-1], args[-1].rpartition("=")[0] + "=" * ("=" in args[-1]) + "5"],
    ),
    ("view", "reshape", "permute"): ("rank", lambda args: args[:-1]),
    ("view", "reshape"): ("reshape", lambda args: [*args, "5"]),
    ("Linear", "Conv2d", "LayerNorm", "Conv1D"): ("layer size", lambda args: [f"{args[0]} + 1", *args[1:]]),
    ("Linear", "Conv2d", "Embedding"): ("layer size", lambda args: [args[0], f"2 * ({args[1]})", *args[2:]]),
}


def prepare(name):
    cls = getattr(transformers, name)
    options, inputs = MODELS[name]
    config = cls.config_class(**options, attn_implementation="eager")
    tensors = {
        key: torch.ones(shape, dtype=torch.long if dtype == "i64" else None)
        for key, (dtype, shape) in inputs.items()
    }
    written = {key: (dtype, " ".join(map(str, shape))) for key, (dtype, shape) in inputs.items()}
    return (
        cls,
        config,
        tensors,
        models.Request([json.loads(config.to_json_string(use_diff=False))], inputs=written),
    )


def soundness(name, folder):
    """The errors, the records that agree, and how many of the bindings that ran in a `forward` have a proven rank."""
    cls, config, tensors, request = prepare(name)
    model, trace = cls(config).eval(), Path(folder) / "trace.jsonl"
    with record(model, trace):
        model(**tensors)
    source = inspect.getfile(cls)
    results = Results([Path(source)], name, request, trace)
    forwards = {f.owner.name + ".forward": f for f in results.functions if f.name == "forward" and f.owner}
    ran = {}
    for _, seen in traces.read(trace):
        if seen["file"] == source and seen["function"] in forwards:
            contracts = results.analysis.contracts.of(forwards[seen["function"]])
            proven = any(
                traces.is_about(seen, c) and c.rank is not None and c.confidence == "proven"
                for c in contracts
            )
            ran[seen["function"], seen["name"], seen.get("line")] = proven
    wrong = [found for found in results.findings if found.severity == "error"]
    return wrong, results.coverage()["trace"]["confirmed"], sum(ran.values()), len(ran)


def mutants(source, lines):
    """Each wrong form of each call on one of the lines."""
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and call.end_lineno in lines and (call.args or call.keywords):
            name = getattr(call.func, "attr", getattr(call.func, "id", ""))
            args = [ast.unparse(arg) for arg in (*call.args, *call.keywords)]
            for names, (kind, change) in MUTATIONS.items():
                if name in names and (len(args) > 1 or "Embedding" not in names):
                    rows = source.split("\n")
                    before, after = (
                        rows[call.lineno - 1][: call.col_offset],
                        rows[call.end_lineno - 1][call.end_col_offset :],
                    )
                    new = f"{before}{ast.unparse(call.func)}({', '.join(change(args))}){after}"
                    yield (
                        kind,
                        call.lineno,
                        "\n".join([*rows[: call.lineno - 1], new, *rows[call.end_lineno :]]),
                    )


def lines_run(cls, config, tensors):
    file, lines = inspect.getfile(cls), set()

    def watch(frame, event, value):
        lines.add(frame.f_lineno)
        return watch

    sys.settrace(lambda frame, event, value: watch if frame.f_code.co_filename == file else None)
    cls(config).eval()(**tensors)
    sys.settrace(None)
    return lines


def fails(cls, source, config, tensors):
    """Whether the mutant compiles, and then fails when it is built or run."""
    module = types.ModuleType(cls.__module__)
    module.__package__ = cls.__module__.rpartition(".")[0]
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return False
    for node in ast.walk(tree):  # writing docstrings takes most of the time of an import
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            node.decorator_list = [d for d in node.decorator_list if "auto_docstring" not in ast.unparse(d)]
    exec(compile(tree, inspect.getfile(cls), "exec"), vars(module))
    try:
        getattr(module, cls.__name__)(config).eval()(**tensors)
    except (RuntimeError, IndexError, ValueError):
        return True
    except TypeError:  # a malformed call is no fault of shapes
        pass
    return False


def caught(program, name, request):
    """Whether following the one model proves an error."""
    with room_to_work():
        analysis = Analysis(program)
        [(cls, constructor)] = models.find(program, name)
        models.run_forward(analysis, cls, models.build(analysis, cls, constructor, request)[0], request)
    return any(found.severity == "error" for found in analysis.findings())


def mutations(name, most):
    cls, config, tensors, request = prepare(name)
    path = Path(inspect.getfile(cls))
    candidates = list(mutants(path.read_text(), lines_run(cls, config, tensors)))
    random.Random(0).shuffle(candidates)
    program = Program([path])
    assert not fails(cls, path.read_text(), config, tensors) and not caught(program, name, request)
    for kind, line, source in candidates:
        if most and fails(cls, source, config, tensors):
            most -= 1
            yield kind, line, caught(program.with_source(path, source), name, request)


def main(task):
    torch.set_num_threads(1)
    part = whole = 0
    for name in MODELS:
        if task == "soundness":
            with tempfile.TemporaryDirectory() as folder:
                wrong, confirmed, good, count = soundness(name, folder)
            print(
                f"{name}: {confirmed} records agree, {len(wrong)} errors, {good} of {count} proven",
                *wrong,
                flush=True,
            )
        else:
            rows = list(mutations(name, most=12))
            good, count = sum(row[2] for row in rows), len(rows)
            print(
                f"{name}: {good} of {count} caught; missed",
                [row[:2] for row in rows if not row[2]],
                flush=True,
            )
        part, whole = part + good, whole + count
    print(f"{part} of {whole}: {part / whole:.0%}")


if __name__ == "__main__":
    main(sys.argv[1])
