"""inspect --html, in headless Chromium, and inspect --dot, in Graphviz."""

import json
import shutil
import subprocess

import pytest
from cli_helpers import CPU, GPU

from support.graphs import Model

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- \\N &amp; {0}'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, preheat):
    """Opens the report. It may raise no error, and ask for nothing but itself."""
    page = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}).new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("/report.html") or faults.append(request.url))

    def show(*arguments):
        preheat.call("inspect", *arguments, "--html", "report.html")
        page.goto((preheat.folder / "report.html").as_uri())
        return page

    yield show
    page.context.close()
    assert faults == []


@pytest.fixture
def branches(preheat):
    """The variants of the tag `branches`, whose three products can run side by side."""
    model = Model()
    x = model.input(HOSTILE, [model.dim("batch", 1, 512), 512])
    names = ("left", "right", HOSTILE)
    ends = [model.MatMul(x, model.weight(512, 256 << i), name=name) for i, name in enumerate(names)]
    model.output(model.Softmax(model.Concat(*(model.Softmax(end) for end in ends), axis=1)), "y")
    preheat.call("build", model.save(preheat.folder / "m.onnx"), *CPU, *GPU, *model.dim_flags(), "--tag", "branches")
    return {variant["target"][:3]: variant for variant in preheat.json("inspect", "branches")["variants"]}


def column(page, title):
    index = page.locator("#columns th").all_text_contents().index(title)
    return page.eval_on_selector_all(f"#rows td:nth-child({index + 1})", "cells => cells.map(cell => cell.title)")


def point_at(page, chart, box):
    """Moves the mouse to the middle of a box, which must have been drawn in its launch's colour."""
    x, y, is_drawn = page.evaluate(f"""() => {{
        const box = {chart}.boxes[{box}], place = {chart}.canvas.getBoundingClientRect();
        const x = {chart}.x(box.end) - 3, y = (box.top + box.bottom) / 2 + 3;
        const pixel = [...{chart}.canvas.getContext("2d").getImageData(x, y, 1, 1).data].slice(0, 3);
        return [place.left + x, place.top + y, "#" + pixel.map((n) => n.toString(16)).join("") === box.launch.colour];
    }}""")
    assert is_drawn
    page.mouse.move(x, y)
    return x, y


def test_it_shows_each_variant_and_names_stay_text(show, branches):
    page = show("branches")
    assert page.title() == "branches - Preheat" and page.locator("img").count() == 0
    for index, variant in enumerate(branches.values()):
        page.select_option("#variant", index=index)
        assert f"{HOSTILE}: f32 [batch, 512]" in page.text_content("#signature")
        assert all(variant[field] in page.text_content("#requirements") for field in ("target", "digest"))
        for title, field in (("Kernel", "kernel"), ("FLOPs", "flops"), ("Bytes", "bytes"), ("Stream", "stream")):
            assert column(page, title) == [str(launch[field]) for launch in variant["launches"]]
        assert column(page, "Origin nodes") == ["\n".join(launch["nodes"]) for launch in variant["launches"]]
    page.select_option("#variant", index=list(branches).index("cud"))
    variant = branches["cud"]
    assert "driver 5" in page.text_content("#requirements") and all(map(int, column(page, "Registers")))
    assert page.evaluate("timeline.labels.length") == variant["streams"] > 1
    assert page.evaluate("timeline.events.length") >= variant["events"] > 0
    assert page.evaluate("Math.max(...memory.boxes.map((box) => box.offset + box.bytes))") == variant["arena_bytes"]


def test_the_table_sorts_and_searches_and_the_charts_lead_to_it(show, branches):
    page = show("branches", *GPU)
    flops = [launch["flops"] for launch in branches["cud"]["launches"]]
    for reverse in (True, False):
        page.get_by_role("button", name="FLOPs").click()
        assert list(map(int, column(page, "FLOPs"))) == sorted(flops, reverse=reverse)
    page.fill("#search", "ONERROR matmul")
    assert column(page, "Origin nodes") == [HOSTILE] and page.text_content("#count").startswith(f"1 of {len(flops)}")
    page.fill("#search", "")
    point_at(page, "memory", 0)
    assert "until launch" in page.text_content("#tip")
    x, y = point_at(page, "timeline", 0)
    page.mouse.click(x, y)
    assert page.text_content("#tip").startswith("Launch 0") and page.text_content("tr.chosen td") == "0"


def test_a_trace_adds_its_times(show, preheat, branches):
    preheat.call("run", "branches", *CPU, "--random-inputs", "--trace", "trace.json")
    events = json.loads((preheat.folder / "trace.json").read_text())["traceEvents"]
    page = show("branches", "--trace", "trace.json")
    durations = [event["dur"] for event in events if "launch" in event.get("args", {})]
    assert list(map(float, column(page, "Time"))) == pytest.approx(durations) and "measured" in page.text_content(
        "#count"
    )
    for flags, cause in (
        ((*GPU, "--trace", "trace.json"), "of another variant"),
        (("--trace", "m.onnx"), "not a trace"),
    ):
        assert cause in preheat.refusal("inspect", "branches", "--html", "other.html", *flags)


def test_it_stays_usable_at_5000_kernels(show, preheat):
    model = Model()
    x, weight = model.input("x", [4, 8]), model.weight(8, 8)
    for layer in range(5000):
        x = model.MatMul(model.Relu(x), weight, name=f"layer {layer}.")
    model.output(x, "y")
    preheat.call("build", model.save(preheat.folder / "deep.onnx"), *CPU)
    page = show("deep.onnx")
    assert page.evaluate("timeline.boxes.length") >= 5000 and page.locator("*").count() < 3000
    page.click("#next")
    assert column(page, "Launch")[0] == "200"
    page.locator("#timeline").scroll_into_view_if_needed()
    for _ in range(2):
        page.locator("#timeline").hover(position={"x": 900, "y": 10})
        page.mouse.down()
        page.locator("#timeline").hover(position={"x": 960, "y": 10})
        page.mouse.up()
    low, high = page.evaluate("[axis.low, axis.high]")
    assert 3000 < low < high < low + 30
    page.mouse.click(*point_at(page, "timeline", int(low) + 5))
    assert page.text_content("tr.chosen td") == str(int(low) + 5)
    page.fill("#search", "layer 4999.")
    assert len(column(page, "Launch")) == 1


def test_a_program_without_kernels_has_a_page(show, preheat):
    model = Model()
    model.output(model.input("x", [0]), "y")
    preheat.call("build", model.save(preheat.folder / "empty.onnx"), *CPU)
    assert "y: f32 [0]" in show("empty.onnx").text_content("#signature")


def test_it_shows_the_ranks_and_the_pipeline(show, preheat, branches):
    assert not show("branches").locator("#ranks").is_visible()
    flags = "--dim", "batch=1..512", "--mesh", "data=2", "--stages", "2", "--micro-batches", "3"
    preheat.call("build", "m.onnx", *CPU, *flags, "--tag", "spread")
    [variant] = preheat.json("inspect", "spread")["variants"]
    page = show("spread")
    assert page.locator("#rank-table tr").count() == 1 + 4 and "stage 1, data 0" in page.text_content("#rank-table")
    assert page.locator("#stages b").all_text_contents() == ["0", "1", "2"] * 2
    assert f"{100 * variant['pipeline']['idle_share']:.0f}% idle" in page.text_content("#pipeline-note")
    for index, stage in enumerate(variant["stages"]):
        page.select_option("#variant", index=index)
        assert column(page, "Kernel") == [launch["kernel"] for launch in stage["launches"]]


def test_it_shows_a_training_step_and_its_backward_turns(show, preheat):
    model = Model()
    hidden = model.Tanh(model.MatMul(model.input("x", [4, 4]), model.weight(4, 4)))
    model.output(model.MatMul(hidden, model.weight(4, 4)), "y")
    model.save(preheat.folder / "m.onnx")
    (preheat.folder / "train.json").write_text(
        '{"loss": {"type": "cross_entropy", "output": "y"}, "trainable": ["*"], "optimizer": {"type": "sgd"}}'
    )
    flags = "--train", "train.json", "--stages", 2, "--micro-batches", 2, "--cut", hidden
    preheat.call("build", "m.onnx", *CPU, *flags, "--tag", "step")
    page = show("step")
    assert page.locator("#stages b").count() == 8
    assert page.locator("#stages b.backward").all_text_contents() == ["0", "1"] * 2
    assert "cross_entropy" in page.text_content("#signature") and "72 B" in page.text_content("#requirements")


def test_graphviz_reads_the_kernel_graph(preheat, branches):
    if not shutil.which("dot"):
        pytest.skip("there is no Graphviz")
    source = preheat.call("inspect", "branches", *GPU, "--dot").stdout
    laid_out = subprocess.run(["dot", "-Tjson"], input=source, capture_output=True, text=True, check=True)
    graph = json.loads(laid_out.stdout)
    lines = {node["_gvid"]: [op["text"] for op in node["_ldraw_"] if op["op"] == "T"] for node in graph["objects"]}
    edges = {(lines[edge["tail"]][-1], lines[edge["head"]][-1]) for edge in graph["edges"]}
    assert laid_out.stderr == "" and len(lines) == len(branches["cud"]["launches"]) + 3
    assert {head for tail, head in edges if tail == HOSTILE} >= {"left", "right", HOSTILE}
    assert sum(head == "y" for _, head in edges) == 1
