"""One check from start to end: read, analyse, and compare with a checkpoint and a trace."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ferrule.check import contracts, findings, models, parameters, traces
from ferrule.check.analysis import Analysis, room_to_work
from ferrule.check.contracts import Json
from ferrule.check.machine.run import Load
from ferrule.check.machine.values import Place, Value
from ferrule.check.source.program import Program
from ferrule.check.source.syntax import Class, Function


class Results:
    def __init__(
        self,
        paths: Sequence[Path],
        model: str | None = None,
        request: models.Request | None = None,
        trace: Path | None = None,
    ) -> None:
        self.comparison: parameters.Comparison | None = None
        self._found: list[findings.Finding] = []
        self._counts: Json = {}
        self._models: dict[Class, Value] = {}
        self._confirmed: dict[str, Json] = {}
        with room_to_work():
            self.program = Program(paths)
            self.analysis = Analysis(self.program)
            chosen = models.find(self.program, model) if model else []
            files = {cls.module.path for cls, _ in chosen}
            modules = [module for module in self.program.modules if not files or module.path in files]
            self.functions = [f for module in modules if module.libraries for f in module.functions]
            self.analysis.analyse(self.functions)
            self.loads = {function: run.loads for function, run in self.analysis.built.items()}
            if chosen:
                self._check_models(chosen, request or models.Request())
        if trace:
            conflicts, self._counts["trace"] = traces.compare(trace, self.functions, self.analysis.contracts)
            self._found += conflicts
        self.sources = {str(module.path): module.lines for module in self.program.modules}
        found = findings.ordered([*self._found, *self.analysis.findings()])
        self.findings = [one for one in found if not findings.is_suppressed(one, self.sources)]
        self._counts["suppressed"] = len(found) - len(self.findings)

    def _check_models(self, chosen: list[models.Model], request: models.Request) -> None:
        """Of several models with one name, the checkpoint is held against the one that it fits best."""
        built = [(model, *models.build(self.analysis, *model, request)) for model in chosen]
        if (stored := request.stored) is not None:
            scored = [(parameters.compare(entry[2], stored), entry) for entry in built]
            self.comparison, best = max(scored, key=lambda pair: len(pair[0].matched) - len(pair[0].missing))
            cls, constructor = best[0]
            place, built = Place(str(constructor.module.path), constructor.line), [best]
            self._found += parameters.findings(self.comparison, stored, place)
            if len(chosen) > 1:
                message = (
                    f"of {len(chosen)} models with this name, {cls.qualified_name} fits the checkpoint best"
                )
                self._found.append(
                    findings.finding("not-analysed", place, message, "qualify the name to choose another")
                )
            self._counts["unknown_dimensions"] = self.comparison.unknown_dimensions
            for name in self.comparison.matched:
                self._confirmed[name] = contracts.evidence(
                    "checkpoint", "proven", request.checkpoint, f"stored as {stored[name]}"
                )
        for (cls, constructor), model, loads in built:
            self.loads[constructor], self._models[cls] = loads, model
            if model is None:
                message = f"{cls.qualified_name} can't be built with this config"
                place = Place(str(constructor.module.path), constructor.line)
                self._found.append(findings.finding("not-analysed", place, message, "check the config"))
            models.run_forward(self.analysis, cls, model, request)

    def named(self) -> list[tuple[str, Function]]:
        """Each function under a name of its own: a second one of the same name gets `#2`."""
        counts: Counter[str] = Counter()
        result = []
        for function in self.functions:
            counts[name := function.qualified_name] += 1
            result.append((name if counts[name] == 1 else f"{name}#{counts[name]}", function))
        return sorted(result, key=lambda pair: pair[0])

    def instance(self, cls: Class) -> Value:
        with room_to_work():
            return self._models.get(cls) or self.analysis.instance(cls)

    def parameters(self, function: Function) -> list[Load]:
        return self.loads.get(function, [])

    def contracts(self, selector: str | None = None) -> Iterator[Json]:
        for name, function in self.named():
            if selector is None or models.is_named(function.qualified_name, selector):
                tensors = [
                    *contracts.tensors_json(function, name, self.analysis.contracts.of(function)),
                    *contracts.parameters_json(name, self.parameters(function), self._confirmed),
                ]
                if tensors or function.name != "<module>":
                    place = {"file": str(function.module.path), "line": function.line}
                    yield {
                        "id": contracts.function_id(name),
                        "qualified_name": name,
                        **place,
                        "tensors": tensors,
                    }

    def coverage(self) -> Json:
        def count(functions: list[Function]) -> dict[str, int]:
            found = [contract for function in functions for contract in self.analysis.contracts.of(function)]
            return {
                "tensors": sum(contract.tensor is not None for contract in found),
                "known_rank": sum(contract.rank is not None for contract in found),
                "proven_rank": sum(c.rank is not None and c.confidence == "proven" for c in found),
                "unknown_values": sum(contract.tensor is None for contract in found),
            }

        return {
            "files": len(self.program.modules),
            "functions": sum(function.name != "<module>" for function in self.functions),
            **count(self.functions),
            "forward": count([function for function in self.functions if function.name == "forward"]),
            **self._counts,
        }
