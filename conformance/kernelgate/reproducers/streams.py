"""The calls that a script makes on streams and in graphs, and the test for a leak."""

from kernelgate.reproducers.calls import Call
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.recipe import Scene, Test
from kernelgate.reproducers.scenes import copies, other_data
from kernelgate.reproducers.script import joined
from kernelgate.reproducers.subject import Subject

_PAIRS = 20  # of calls on two streams. Short launches can miss each other
_BY_PRODUCTS = '''
def $delay():
    """Keep the current stream busy for a while."""
    matrix = torch.ones(4096, 4096, device="$device")
    for _ in range(100):
        matrix @ matrix
'''


def _delay(draft: Draft, is_short: bool = False) -> str:
    """A statement that holds the current stream while the host queues more work."""
    device = draft.harness.device
    if hasattr(device.module, "_sleep"):
        cycles, seconds = ("10**8", "0.05 s") if is_short else ("2 * 10**9", "a second")
        return f"{draft.api}._sleep({cycles})  # holds the stream for about {seconds}"
    return f"{draft.script.helper('delay', _BY_PRODUCTS, device=device.torch.type)}()"


def _after_other_data(draft: Draft) -> tuple[Call, Call]:
    """The first call compiles, and leaves an answer in freed memory that is wrong for the second."""
    replayable = (data for data in draft.subject.others if not draft.harness.kernel.has_own_scalars_in(data))
    first = Call(draft, next(replayable, other_data(draft)), is_judged=False)
    return first, Call(draft, after=first, in_place=True, prefix="new_")


def _read_at_once(draft: Draft, call: Call) -> str:
    """Copy the outputs on the current stream, as their consumer would read them. Those copies are then judged."""
    variables, statements = copies(draft, call, "read_")
    call.outputs |= variables
    return statements


def inputs_come_late(draft: Draft) -> Scene:
    first, call = _after_other_data(draft)
    is_planned = bool(call.preparation)  # a plan may wait for the device, so it is made before the delay
    action = """
        $side = $api.Stream(priority=-1)
        $first
        $wait
        with $api.stream($side):
            $first
            $planning
            $wait
            $delay
            $refill
            $launch
            $read
        $wait
    """
    planning = joined(call.refill, call.preparation, call.emptying) if is_planned else ""
    values = {"first": first.run, "planning": planning, "refill": call.refill, "launch": call.launch}
    text = draft.code(
        action, api=draft.api, wait=draft.wait, delay=_delay(draft), read=_read_at_once(draft, call), **values
    )
    return Scene(joined(first.inputs, call.inputs), text, call)


def other_streams_are_late(draft: Draft) -> Scene:
    first, call = _after_other_data(draft)
    action = """
        $side = $api.Stream(priority=-1)
        $first
        $wait
        with $api.stream($side):
            $first
            $refill
        $wait
        $delay
        for _ in range(32):  # and with it every stream of torch's pool
            $api.Stream().wait_stream($api.current_stream())
        with $api.stream($side):
            $launch
            $read
        $wait
    """
    values = {"first": first.run, "refill": joined(call.refill, call.preparation), "launch": call.launch}
    text = draft.code(
        action, api=draft.api, wait=draft.wait, delay=_delay(draft), read=_read_at_once(draft, call), **values
    )
    return Scene(joined(first.inputs, call.inputs), text, call)


def _two_calls(draft: Draft, shares_objects: bool) -> tuple[Call, Call]:
    call, data = Call(draft), draft.subject.others[-1]
    if call.writes_an_input:
        raise NoScript("two calls at once of a kernel that writes its inputs cannot be repeated")
    if shares_objects or draft.subject.arguments:
        return call, Call(draft, data, prefix="other_", after=call, is_judged=False)
    twin = Subject(draft.subject.twin())
    return call, Call(draft, twin.others[-1], prefix="other_", subject=twin, is_judged=False)


def in_a_queue(draft: Draft) -> Scene:
    call, other = _two_calls(draft, shares_objects=True)
    action = """
        $other
        $wait
        $delay
        $run
        $read
        $other
        $wait
    """
    values = {"other": other.run, "run": call.run, "read": _read_at_once(draft, call)}
    return Scene(
        joined(call.inputs, other.inputs), draft.code(action, wait=draft.wait, delay=_delay(draft), **values), call
    )


def on_two_streams(draft: Draft, is_first: bool = True) -> Scene:
    """`is_first` says which of the two calls is judged."""
    call, other = _two_calls(draft, shares_objects=False)
    both = draft.code("$one, $two = $api.Stream(priority=-1), $api.Stream(priority=-1)", api=draft.api)
    inputs = joined(call.inputs, other.inputs, call.preparation, other.preparation, both)
    launches = [joined(call.launch, _read_at_once(draft, call)), other.launch]
    action = """
        $wait
        $delay
        ($gate := $api.Event()).record()
        $one.wait_event($gate)
        $two.wait_event($gate)
        with $api.stream($one):
            $first
        with $api.stream($two):
            $second
        $wait
    """
    first, second = launches if is_first else reversed(launches)
    text = draft.code(action, api=draft.api, wait=draft.wait, delay=_delay(draft, True), first=first, second=second)
    return Scene(inputs, text, call, _PAIRS)


_CAPTURE = """
$side, $graph = $api.Stream(priority=-1), $api.$kind()
$wait
with $api.stream($side):
    $first
$wait
with $api.graph($graph, stream=$side):
    $launch
"""


def _captured(draft: Draft) -> tuple[Call, Call, str]:
    """The graph's inputs hold other data during the capture."""
    first, call = _after_other_data(draft)
    if call.preparation and not draft.harness.plan.step:  # a graph holds what was prepared for its capture
        raise NoScript("its own functions prepare new tensors for new data, which a graph cannot be given")
    kind = f"{draft.harness.device.kind.upper()}Graph"
    return (
        first,
        call,
        draft.code(_CAPTURE, api=draft.api, wait=draft.wait, kind=kind, first=first.run, launch=call.launch),
    )


def replayed(draft: Draft, times: int = 1) -> Scene:
    first, call, capture = _captured(draft)
    replay = joined(call.refill, call.preparation, draft.code("$graph.replay()"), draft.wait)
    replay = replay if times == 1 else draft.code("for _ in range($times):\n    $replay", times=times, replay=replay)
    return Scene(joined(first.inputs, call.inputs), joined(capture, replay), call)


def replayed_after_a_larger_call(draft: Draft) -> Scene:
    """The memory that the larger call frees is given to tensors of the script's own."""
    first, call, capture = _captured(draft)
    if not (harness := draft.harness.larger()) or draft.subject.arguments:
        raise NoScript("it has no larger shape")
    larger = Call(draft, subject=Subject(harness), prefix="larger_", after=first, is_judged=False)
    action = """
        $capture
        with $api.stream($side):
            $larger
            $refill
            $wait
            # Take all the memory that torch holds free, as later allocations would.
            $segments = [$each for $each in $api.memory_snapshot() if not any($each["segment_pool_id"])]
            $blocks = [$block for $each in $segments for $block in $each["blocks"]]
            $sizes = [$block["size"] for $block in $blocks if $block["state"] == "inactive"]
            $mine = [torch.full([$size], 255, dtype=torch.uint8, device="$device") for $size in sorted($sizes)]
            $graph.replay()
        $wait
    """
    values = {"capture": capture, "larger": larger.run, "refill": joined(call.refill, call.preparation)}
    text = draft.code(action, api=draft.api, wait=draft.wait, device=harness.device.torch.type, **values)
    return Scene(joined(first.inputs, call.inputs, larger.inputs), text, call)


def freed_memory_is_intact(draft: Draft, scene: Scene, _: str) -> Test:
    test = """
        if $count := sum(int(($each.cpu() != 255).sum()) for $each in $mine):
            sys.exit(f"FAULT: a replay wrote {$count} bytes of memory that a call on a larger shape had freed")
    """
    return Test(draft.code(test))


def on_new_tensors(draft: Draft) -> Scene:
    """Many calls, each with inputs of its own, so that it shows if the kernel holds on to them."""
    first = Call(draft, is_judged=False)
    call = Call(draft, after=first, is_judged=False, prefix="new_")
    return Scene(joined(first.inputs, first.run), joined(call.inputs, call.run), call, 2040)


def memory_stops_growing(draft: Draft, scene: Scene, counter: str) -> Test:
    """A cache of up to 1,000 entries is no leak. The driver counts other processes too, so it must keep growing."""
    used = f"{draft.api}.memory_allocated()" if counter == "torch" else f"-{draft.api}.mem_get_info()[0]"
    draft.script.add_import("import gc")
    sampling = """
        if $attempt % 255 == 254 or $attempt < 32 and $attempt % 8 == 7:
            gc.collect()
            $wait
            $used.append($count)
            if $used[-1] - $used[0] > 2**32:
                break
    """
    test = """
        if all($later > $sooner for $sooner, $later in zip($used[-4:], $used[-4:][1:])):
            sys.exit(f"FAULT: {$attempt + 1} calls took {$used[-1] - $used[0]} bytes, and the count still grows")
    """
    return Test(draft.code(sampling, wait=draft.wait, count=used), draft.code("$used = []"), draft.code(test))
