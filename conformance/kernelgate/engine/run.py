"""Run one case: the loop over the checks, and the verdict."""

import functools
import gc
import math
import os
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import torch

from kernelgate.engine import preparing
from kernelgate.engine.artifacts import saving, timing
from kernelgate.engine.artifacts.digests import digest
from kernelgate.engine.calls import baseline, varying
from kernelgate.engine.calls.fences import probe_fences
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.checks import findings_of
from kernelgate.engine.device import capacity, devices, graphs
from kernelgate.engine.device.probes import UnusableDevice, require_placement
from kernelgate.engine.device.usage import free_bytes
from kernelgate.engine.differences import find_differences
from kernelgate.engine.evidence import grading
from kernelgate.engine.journal import Journal, Report
from kernelgate.engine.memory import heap, pages
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HARMLESS, NO_POISON
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import KernelRaised, LeftOut, NotRun, Skip, WrongForm
from kernelgate.engine.paths import probing
from kernelgate.engine.tuning import compiling
from kernelgate.engine.tuning.choices import Way, together
from kernelgate.engine.usercode import functions, importing, refusals
from kernelgate.engine.usercode import settings as torch_settings
from kernelgate.model import catalog
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.model.narrator import narrating
from kernelgate.model.verdict import (
    KERNEL_MARK,
    SANITIZER_LAG,
    SKIPPED_BY_SPEC,
    WAITING_FOR_A_CORE,
    Done,
    Judged,
    Mode,
    Settings,
    Verdict,
)
from kernelgate.spec.plans import Plan

_LATER_CHECKS = [check for check in catalog.CHECKS if check.name not in ("accuracy", "run")]
_ROOM_FOR_A_SPARE = 16 << 30  # free bytes on the device, which many workers may share
_AFTER_A_FAILED_CALL = "an earlier call failed"


def run_case(plan: Plan, settings: Settings, mode: Mode, report: Report, kind: "type[CaseRun] | None" = None) -> Done:
    """`report` gets each stage, and the verdict so far, in case the process does not live to return."""
    case = (kind or CaseRun)(plan, settings, mode, Journal(report))
    with case.early_endings():
        case.run()
    case.clear_up()
    if mode in (Mode.COMPILE, Mode.FINISH):
        case.journal.engine_stage(WAITING_FOR_A_CORE, limit=math.inf)
        case.journal.update(builds=compiling.compile_in_the_background(case.builds, is_last=mode is Mode.FINISH))
    return Done(case.journal.verdict, case.device.needs_restart, case.device.faulted)


def run_in_process(plan: Plan, settings: Settings, where: torch.device) -> Verdict:
    """On one of the caller's devices. There is no fresh process for the next case, so what this one broke is mended."""
    case = CaseRun(plan, settings, Mode.JUDGE, Journal())
    case.device = device = devices.device_at(where)
    case.journal.update(device=device.model, evidence="hardware")
    with narrating("check", case.journal.stage_label), device.selected():
        try:
            with case.early_endings():
                require_placement(device)
                case.run_on_its_device()
        finally:
            if device.capture_failed and not device.faulted:
                graphs.recover(device)
            device.emulation_faulted = device.capture_failed = False
            device.last_graph = None
    return case.journal.verdict


class CaseRun:
    def __init__(self, plan: Plan, settings: Settings, mode: Mode, journal: Journal) -> None:
        self.plan, self.settings, self.mode, self.journal = plan, settings, mode, journal
        self.device = devices.device_of("cpu")
        self.held = ExitStack()  # the turn on the device
        self.to_save: tuple[Harness, Reference] | None = None
        self.kernel_names: set[str] = set()  # what it takes
        self.has_only_varying_bits = False
        self.builds: list[compiling.Build] = []  # that a scout has found

    def run(self) -> None:
        if self.mode is Mode.FINISH:
            return
        self.device = preparing.open_device(self.plan, self.settings, self.journal, self.held)
        if self.mode is Mode.PREPARE:
            self._prepare()
            return
        with heap.reusing_large_blocks(self.plan.declared_bytes if self.device.kind == "cpu" else 0):
            self.run_on_its_device()

    def run_on_its_device(self) -> None:
        """Bits that vary can hide any other fault, so such a kernel is judged again, by the tolerance alone."""
        self._run_once()
        if self.has_only_varying_bits:
            self.plan, self.to_save = replace(self.plan, deterministic=False), None
            missed = [finding for finding in self.journal.verdict.findings if finding.check == "accuracy"]
            self.journal.update(findings=tuple(f for f in self.journal.verdict.findings if f not in missed))
            self._run_once()
            for finding in () if "accuracy" in self.journal.verdict.failures else missed:
                self.journal.add(finding)

    def _run_once(self) -> None:
        is_probe = self.mode in (Mode.PROBE, Mode.COMPILE)
        harness = preparing.make_harness(
            self.plan, self.device, self.settings, self.journal, self._placement(), is_probe
        )
        if self.mode is Mode.SANITIZE:
            self._call_for_the_sanitizer(harness)
            return
        if self.mode is Mode.COMPILE:
            self.builds = harness.tuning.builds
            with harness.tuning.choosing({}, Way.DRY):  # zeros stand for what its Triton kernels would have written
                harness.call(harness.data, "a call that launches no Triton kernel", harness.poison(HARMLESS))
            return
        step_names = functions.imported(self.plan.step).names if self.plan.step else ()
        self.kernel_names = harness.kernel.names.union(step_names)
        if is_probe:
            probing.probe(harness)
            return
        laid_out = (name for name in harness.kernel.returned if (output := self.plan.outputs[name]) and output.layout)
        if unused := tuple(f"{name}.layout" for name in laid_out):
            self.journal.update(unused_layouts=unused)
        if self.plan.must_refuse:
            self._expect_a_refusal(harness)
            return
        # In the caller's process, the oracle must be seen to avoid any override that the kernel's first call makes.
        if self.plan.open_dtypes or self.settings.in_process:
            self.run_checks(harness, functools.partial(preparing.run_oracle, harness))
            return
        reference = preparing.run_oracle(harness)
        self.to_save = harness, reference
        if self.mode is Mode.SAVE:
            return
        if self.settings.dry_run:
            reference.check()
            raise Skip("dry run: the inputs, the oracle and the binding are fine; no kernel ran")
        self.run_checks(harness, lambda _: reference)

    def _call_for_the_sanitizer(self, harness: Harness) -> None:
        """Under every config, since one case may stand for many."""
        label, tuning = "the call under compute-sanitizer", harness.tuning
        tuning.plan = replace(tuning.plan, rank=0)
        pending = harness.loaded(harness.data, label, NO_POISON, watch=Watch.NOTHING)
        self._print_mark()
        pending.start().wait()
        for choice in together(list(tuning.launched)):
            harness.arena.planned = None
            with tuning.choosing(choice):
                harness.launch(harness.data, label, NO_POISON, watch=Watch.NOTHING).wait()

    def _prepare(self) -> None:
        if (free := free_bytes(self.device)) is not None and free < _ROOM_FOR_A_SPARE:
            self.device.needs_restart = True  # which gives its context's memory back
            return
        self.journal.kernel_stage("importing the kernel")
        with self.device.stream_kept():
            importing.import_kernel(self.plan.call.function)

    def _expect_a_refusal(self, harness: Harness) -> None:
        """The input is invalid, so the oracle is not asked. `_judge_exception` judges what the kernel raises."""
        if self.settings.dry_run or self.mode is Mode.SAVE:
            raise Skip("dry run: the inputs and the binding are fine; no kernel ran")
        with suppress(WrongForm):
            harness.call(harness.data, "the first call")
        message = (
            f"it accepted input that `must_reject` says it has to refuse with: {' or '.join(self.plan.rejections)}"
        )
        self.journal.add(Finding("run", "not_refused", None, message))

    def run_checks(self, harness: Harness, reference_after: Callable[[Observation], Reference]) -> None:
        """`reference_after` gives the oracle's answer, once the first call has been made."""
        reason = self._make_shared_calls(harness, reference_after)
        requested = [*self.plan.requested_checks, *["configs"] * harness.tuning.is_tuned]
        checks = [check for check in _LATER_CHECKS if not check.is_on_request or check.name in requested]
        if reason:
            for check in checks:
                self.journal.note_not_run(check.name, self._reason_to_omit(check) or reason)
            return
        harness.declared = self._grade_accuracy(harness)
        if finding := varying.within_the_tolerance(harness, harness.declared):
            self.journal.add(finding)
            self.has_only_varying_bits = True
            return
        if self.settings.trace and not self.device.broken:
            probing.record_trace(harness)
        for check in checks:
            self._run_check(check, harness)
        self._map_later_errors(harness)
        if self.mode is Mode.LOCATE and "bounds" not in self.journal.verdict.failures and not self.device.broken:
            self._locate_overrun(harness, [harness.baseline.on_other_data[0].seen.data])
        if self.settings.bench and not self.journal.verdict.findings and self.journal.verdict.evidence == "hardware":
            timing.measure(harness)
        elif "graph" in self.plan.skip_checks and not self.settings.in_process and not self.device.broken:
            probing.record_kernels_without_a_graph(harness)

    def _grade_accuracy(self, harness: Harness) -> Reference | None:
        """Call its wrong values `imprecise`, given evidence. Gives what judges by the declaration that is advised."""
        journal, causes = self.journal, harness.baseline.causes
        missed = [f for f in journal.verdict.findings if (f.check, f.grade) == ("accuracy", Grade.WRONG)]
        is_only_missed = all(finding.kind == Kind.WRONG_VALUES for finding in missed) and not harness.damage
        if not (missed and is_only_missed) or any(c.kind != Kind.VARYING for c in causes) or self.device.broken:
            return None
        with journal.at_stake("accuracy"), suppress(OracleError):
            if explanation := grading.explain(harness):
                missed[-1:] = [replace(missed[-1], message="\n  ".join([missed[-1].message, *explanation.lines]))]
                others = [finding for finding in journal.verdict.findings if finding.check != "accuracy"]
                journal.update(findings=(*(replace(finding, grade=Grade.IMPRECISE) for finding in missed), *others))
                return explanation.declared
        return None

    def _placement(self) -> Placement:
        if self.mode is Mode.SANITIZE:
            return Placement.BARE
        if self.settings.in_process:
            return Placement.GUARDED
        if self.mode is Mode.LOCATE or "bounds" in self.plan.skip_checks:
            return Placement.ROOMY
        return Placement.FENCED

    def _print_mark(self) -> None:
        """What compute-sanitizer printed before the mark is not the kernel's."""
        self.device.synchronize()
        time.sleep(SANITIZER_LAG)
        os.write(1, f"\n{KERNEL_MARK}\n".encode())

    def _make_shared_calls(self, harness: Harness, reference_after: Callable[[Observation], Reference]) -> str | None:
        """Gives the reason, if the checks that need these calls cannot run."""
        journal = self.journal
        try:
            harness.first = first = baseline.make_first_call(harness, reference_after)
        except WrongForm as error:
            journal.note_ran("run")
            journal.add(error.finding("accuracy"))
            journal.update(margin=math.inf)
            return "its outputs have the wrong form"
        except LeftOut:  # it returned fewer outputs than the case has, but it ran
            if self.mode is Mode.LOCATE:
                self._locate_overrun(harness, [])
            if not journal.verdict.findings:
                raise
            return _AFTER_A_FAILED_CALL
        journal.note_ran("run")
        results, reference = first.comparisons, first.reference
        closest = max(results, key=lambda name: (results[name].margin, bool(results[name].closest)))
        journal.update(
            digest=digest(first.seen.copies, reference.masks),
            error_maps={name: result.error_map for name, result in results.items() if result.error_map},
            margin=results[closest].margin,
            closest=f"{closest}: {results[closest].closest}",
            judged={name: result.judged for name, result in results.items() if result.judged is not None},
            figures={name: result.figures | reference.figures.get(name, {}) for name, result in results.items()},
        )
        self._run_check(catalog.BY_NAME["accuracy"], harness)  # now, since a later call may crash
        try:
            harness.baseline = baseline.make_later_calls(harness)
        except WrongForm as error:
            journal.add(error.finding("repeat", before=f"in {error.call}, "))
        except KernelRaised as error:
            journal.add(error.finding("run"))
        else:
            return None
        return _AFTER_A_FAILED_CALL

    def _reason_to_omit(self, check: catalog.Check) -> str | None:
        if check.name in self.plan.skip_checks:
            return f"{SKIPPED_BY_SPEC}: {self.plan.skip_checks[check.name]}"
        if check.needs and not self.device.has(check.needs):
            return f"{self.device.kind} has no {check.needs}"
        if check.needs and self.journal.verdict.evidence == "emulated":
            return f"an emulated kernel has no {check.needs}"
        return _AFTER_A_FAILED_CALL if self.device.broken else None

    def _run_check(self, check: catalog.Check, harness: Harness) -> None:
        journal = self.journal
        if reason := self._reason_to_omit(check):
            journal.note_not_run(check.name, reason)
            return
        try:
            with journal.at_stake(check.name, "run"):
                for finding in findings_of(check.name, harness):
                    journal.add(self._with_advice(finding))
            journal.note_ran(check.name)
        except NotRun as reason:
            journal.note_not_run(check.name, str(reason))
        except WrongForm as error:
            journal.add(self._with_advice(error.finding(check.name, before=f"in {error.call}, ")))
        except KernelRaised as error:
            if has_faulted := self.device.has_faulted():
                error.grade = Grade.WRONG
            journal.add(self._with_advice(error.finding(check.name)))
            if has_faulted:
                journal.add(error.finding("run"))

    def _with_advice(self, finding: Finding) -> Finding:
        name = finding.check
        if not catalog.BY_NAME[name].is_often_not_promised:
            return finding
        how = self.plan.advice.skip.format(name=name)
        return replace(finding, message=f"{finding.message}\nIf the kernel does not promise this, {how}.")

    def _map_later_errors(self, harness: Harness) -> None:
        """If the first call was right and a later one was not, the error maps show the later one."""
        later, first = self.journal.later_outputs, harness.first
        if later and not self.journal.verdict.error_maps and not self.device.faulted:
            found = find_differences(dict(later), first.seen.copies, first.reference.masks)
            self.journal.update(error_maps={name: str(mismatches.map()) for name, mismatches in found.items()})

    def _locate_overrun(self, harness: Harness, others: Sequence[Draw]) -> None:
        """With ordinary memory the kernel would not have crashed, so a fault here fails `bounds` and not `run`."""
        try:
            with self.journal.at_stake("bounds"):
                probe_fences(harness, others)
        except (KernelRaised, WrongForm) as error:
            self.journal.add(error.finding("bounds"))

    @contextmanager
    def early_endings(self) -> Iterator[None]:
        journal = self.journal
        try:
            yield
        except KernelRaised as error:
            self._judge_exception(error)
        except LeftOut as skip:
            journal.update(skip=str(skip), left_out=skip.features)
        except Skip as skip:
            journal.update(skip=str(skip))
        except SpecError as error:
            journal.update(error=str(error), bad_spec=True)
        except (OracleError, UnusableDevice) as error:
            journal.update(error=str(error))
        except Exception as error:
            if capacity.is_out_of_memory(error):
                journal.update(skip=capacity.reason(error))
            else:
                message = f"kernelgate could not judge this case:\n{traceback.format_exc()}"
                journal.update(error=message, is_engines_error=True)
                self.device.needs_restart = True

    def _judge_exception(self, raised: KernelRaised) -> None:
        """The kernel gave no answer. That fails the case, unless it is a refusal that the spec permits."""
        has_answered = "run" in self.journal.verdict.checks
        has_faulted = self.device.has_faulted()
        if not has_answered and not has_faulted and refusals.is_permitted(raised, self.plan, self.kernel_names):
            outputs = [
                name for name, plan in (self.plan.outputs | self.plan.derived).items() if plan and plan.tolerance
            ]
            judged = dict.fromkeys(outputs, Judged(0, "the kernel refused"))
            refusal = f"{type(raised.error).__name__}: {raised.error}".partition("\n")[0]
            self.journal.update(evidence="rejected", judged=judged, refusal=refusal)
            self.journal.note_ran("run")
        else:
            self.journal.add(raised.finding("run", after=refusals.why_not_permitted(raised, self.plan)))

    def clear_up(self) -> None:
        journal, device, folder = self.journal, self.device, self.settings.save_failures
        journal.engine_stage("clearing up")
        if folder and self.to_save and (journal.verdict.findings or self.mode is Mode.SAVE) and not device.faulted:
            try:
                journal.update(saved=str(saving.save(*self.to_save, folder)))
            except Exception as error:  # the verdict matters more than its attachment
                print(f"could not save the failure in {folder}: {error}")
        if journal.verdict.skip or journal.verdict.error:
            device.has_faulted()  # the case may have ended with a call still running
        device.needs_restart |= device.broken or torch_settings.has_leaked_mode()
        if device.needs_restart:
            return  # the turn on the device ends with the process, and so does its hold on memory
        self.to_save = journal.later_outputs = None
        has_held_much = journal.verdict.skip or self.settings.alone or capacity.is_large(self.plan)
        if journal.verdict.device != "none" and has_held_much:
            device.last_graph = None
            gc.collect()
        pages.release()
        self.held.close()
