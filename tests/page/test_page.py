"""The page in a real browser, against real servers."""

import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from headway.config.models import ASSETS
from headway.engine.golden import DEFAULT_TASK
from tests.media.videos import encode
from tests.support.clips import noise

TASK = "open the drawer"
SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"
SHADES = [np.full((64, 96, 3), 8 * index, np.uint8) for index in range(30)]
"""Each frame's brightness tells its index."""
SCREEN_SHADE = """() => {
    const video = document.querySelector("video"), canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(video, 0, 0, 1, 1);
    return !video.seeking && canvas.getImageData(0, 0, 1, 1).data[1];
}"""


def clip(seed=0, count=20, **options):
    return encode(list(noise(count, seed=seed)), fps=10, **options)


def upload(page, videos, task=TASK):
    if task:
        page.get_by_label("Task", exact=True).fill(task)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose videos").click()
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in videos.items()])


def curve(page, series="progress"):
    """The selected curve's values, read off the picture against its own grid."""
    script = """(plot) => {
        const rules = [...plot.querySelectorAll(".rule")].map((rule) => rule.y1.baseVal.value);
        const { points } = plot.querySelector(".selected polyline");
        return [...points].map(({ y }) => (y - rules[0]) / (rules.at(-1) - rules[0]));
    }"""
    return page.locator(f"#{series} .plot:has(.selected)").evaluate(script)


def assert_drawn(page, reply):
    for series in ("progress", "success"):
        if reply[series]:
            assert curve(page, series) == pytest.approx(reply[series], abs=1e-4)
        else:
            expect(page.locator(f"#{series}")).to_be_hidden()


def click_chart(page, share):
    plot, axis = page.locator("#progress .plot").bounding_box(), page.locator("#progress .rule").first.bounding_box()
    page.locator("#progress .plot").click(position={"x": axis["x"] - plot["x"] + share * axis["width"], "y": 40})


def test_an_upload_becomes_the_servers_curves(server, visit):
    page, video = visit(server), clip()
    page.get_by_label("Model", exact=True).select_option("odd")
    upload(page, {"rollout.mp4": video})
    reply = server.progress(video, task=TASK, model="odd")
    assert_drawn(page, reply)
    expect(page.locator(".final-success")).to_have_text(f"{reply['summary']['final_success']:.2f}")

    page.get_by_text("Sampling").click()
    page.get_by_label("Mode", exact=True).select_option("prefix")
    page.get_by_label("Frames a second").fill("5")
    page.get_by_role("button", name="Score", exact=True).click()
    assert_drawn(page, server.progress(video, task=TASK, model="odd", mode="prefix", fps=5))


@pytest.mark.parametrize(("container", "first"), [("mp4", 0), ("matroska", 50)])
def test_the_picture_follows_the_cursor(server, visit, container, first):
    page, video = visit(server), encode(SHADES, container, fps=10, stamps=range(first, first + 30))
    upload(page, {"shades": video})
    reply = server.progress(video, task=TASK)
    assert_drawn(page, reply)

    def assert_at(sample):
        expect(page.locator("#success b")).to_have_text(f"{reply['success'][sample]:.2f}")
        expect(page.locator("#clock")).to_have_text(f"{reply['timestamps'][sample]:.1f} / 2.9 s")
        page.wait_for_function(f"() => Math.abs(({SCREEN_SHADE})() - {8 * reply['frame_indices'][sample]}) < 4")

    page.get_by_role("slider").press("ArrowRight")
    page.get_by_role("slider").press("ArrowRight")
    assert_at(2)
    click_chart(page, (reply["timestamps"][-2] + 0.02) / 2.9)
    assert_at(-2)
    page.get_by_role("button", name="Play").click()
    assert_at(-1)
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_curves_work_without_a_picture(server, visit):
    page, video = visit(server), clip(container="avi", codec="mjpeg")
    upload(page, {"camera.avi": video})
    reply = server.progress(video, task=TASK)
    assert_drawn(page, reply)
    expect(page.get_by_text("This browser cannot play")).to_be_visible()
    click_chart(page, reply["timestamps"][-2] / 1.9)
    expect(page.locator("#progress b")).to_have_text(f"{reply['progress'][-2]:.2f}")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#clock")).to_have_text("1.9 / 1.9 s")

    upload(page, {"playable.mp4": clip()})
    expect(page.locator("video")).to_have_js_property("videoWidth", 96)
    expect(page.get_by_text("This browser cannot play")).to_be_hidden()


def test_rollouts_overlay_and_a_bad_one_costs_only_itself(server, visit):
    page, videos = visit(server), {"a.mp4": clip(1), "notes.mp4": b"not a video", "b.mp4": clip(2, count=30)}
    upload(page, videos)
    expect(page.locator("#progress .curve")).to_have_count(2)
    expect(page.locator(".failed .note")).to_have_text(server.post(videos["notes.mp4"], task=TASK).json()["detail"])
    for name in ("a.mp4", "b.mp4"):
        page.locator(".pick", has_text=name).click()
        assert_drawn(page, server.progress(videos[name], task=TASK))
    click_chart(page, 1)
    page.get_by_role("button", name="Remove b.mp4").click()
    expect(page.locator("#progress .curve")).to_have_count(1)
    expect(page.locator("#showing")).to_have_text("a.mp4")
    expect(page.locator("#clock")).to_have_text("0.0 / 1.9 s")


def test_an_answer_to_an_earlier_task_is_dropped(server, visit):
    page, video, held = visit(server), clip(), []
    page.route("**/progress", lambda route: held.append(route), times=1)
    with page.expect_request("**/progress"):
        upload(page, {"rollout.mp4": video}, task="the first task")
    page.get_by_label("Task", exact=True).fill(TASK)
    page.get_by_label("Task", exact=True).press("Enter")
    assert_drawn(page, server.progress(video, task=TASK))
    expect(page.locator(".note")).to_contain_text(TASK)
    assert len(held) == 1


def test_a_dropped_video_waits_for_its_goal(server, visit):
    page, video, goal = visit(server), clip(), io.BytesIO()
    Image.fromarray(noise(1, seed=9)[0]).save(goal, "PNG")

    def drop(name, kind, data):
        script = """([name, type, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(script, [name, kind, list(data)])

    page.get_by_label("Model", exact=True).select_option("goal")
    expect(page.get_by_label("Task", exact=True)).to_be_hidden()
    drop("rollout.mp4", "video/mp4", video)
    expect(page.locator(".note")).to_contain_text("Not scored yet")
    drop("done.png", "image/png", goal.getvalue())
    assert_drawn(page, server.progress(video, goal=goal.getvalue(), model="goal"))


def test_the_example_takes_one_click_and_fits_a_phone(server, visit):
    page = visit(server, viewport={"width": 320, "height": 640}, color_scheme="dark")
    page.get_by_role("button", name="Try the example").click()
    assert_drawn(page, server.progress(ASSETS / "example.mp4", task=DEFAULT_TASK))
    upload(page, {"long" * 40: clip()}, task="wide" * 40)
    expect(page.locator("#success .curve")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.parametrize("model", ["tiny", "goal"])
def test_your_own_video_is_not_scored_against_the_examples_task_or_goal(server, visit, model):
    page = visit(server)
    page.get_by_label("Model", exact=True).select_option(model)
    page.get_by_role("button", name="Try the example").click()
    expect(page.locator("#progress .curve")).to_have_count(1)
    upload(page, {"mine.mp4": clip()}, task=None)
    expect(page.locator(".note").last).to_contain_text("Not scored yet")


def test_a_task_and_a_file_name_stay_text(server, visit):
    page, video, task = visit(server), clip(), f"={SCRIPT} 杯子"
    upload(page, {f"{SCRIPT}.mp4": video}, task)
    assert_drawn(page, server.progress(video, task=task))
    expect(page.locator(".note")).to_contain_text(task)
    expect(page.locator("#rollouts .name, #showing")).to_have_text([f"{SCRIPT}.mp4"] * 2)
    expect(page.locator("body script, img[src=x]")).to_have_count(0)


def test_a_key_unlocks_scoring_and_each_models_status(locked, visit):
    page = visit(locked)
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button", name="Unlock").click()
    expect(page.get_by_text("The server refused that key.")).to_be_visible()
    page.get_by_label("API key").fill(f" {locked.key} ")
    page.get_by_role("button", name="Unlock").click()
    expect(page.locator("#status")).to_have_text("1 of 2 ready")

    page.reload()
    tiny, lost = page.locator("#models li").first, page.locator("#models li").last
    expect(tiny).to_contain_text(re.compile("Ready.*Golden check passed .* tolerance 0.03", re.DOTALL))
    expect(lost).to_contain_text(re.compile("Out of service.*<b>gone is not a folder", re.DOTALL))
    upload(page, {"rollout.mp4": clip()})
    expect(page.locator("#progress .curve")).to_have_count(1)


def test_a_failed_golden_check_and_a_lost_server_are_shown(server, visit):
    page, listing = visit(server), server.http.get("/models").json()
    listing["models"][0] |= {"state": "failed", "detail": "The golden check failed."}
    listing["models"][0]["golden"] |= {"passed": False, "error": 0.25}
    page.route("**/models", lambda route: route.abort(), times=1)
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("The connection to the server failed")
    page.route("**/models", lambda route: route.fulfill(json=listing))
    expect(page.locator("#models .golden").first).to_contain_text(re.compile("check failed .* error 2.5e-1"))
    expect(page.locator("#trouble")).to_be_hidden()


def test_try_it_scores_a_video_with_the_other_fields_left_alone(locked, server, visit):
    page, video = visit(locked, "/docs"), clip()
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".auth-container input").fill(locked.key)
    page.get_by_role("button", name="Apply credentials").click()
    page.get_by_role("button", name="Close", exact=True).click()
    page.locator("[data-path='/progress']").click()
    page.get_by_role("button", name="Try it out").click()
    page.locator("[data-property-name=video] input").set_input_files({"name": "a.mp4", "mimeType": "", "buffer": video})
    page.locator("[data-property-name=task] input").fill(TASK)
    expect(page.locator("[data-property-name=task] input")).to_have_value(TASK)
    with page.expect_response("**/progress") as answered:
        page.get_by_role("button", name="Execute").click()
    assert answered.value.status == 200, answered.value.text()
    assert answered.value.json()["progress"] == pytest.approx(server.progress(video, task=TASK)["progress"], abs=1e-5)


@pytest.mark.parametrize("route", ["/", "/docs"])
def test_only_the_servers_own_files_may_run(server, route):
    policy = server.http.get(route).headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy


@pytest.mark.parametrize("name", ["__init__.py", "models.yaml", "..%2f__init__.py"])
def test_other_files_are_not_served(server, name):
    assert server.http.get(f"/page/{name}").status_code == 404
