"""Both pages in real Chromium, on a real federation. What the API answers is tested without a browser."""

import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from browsing import chromium, expect, fits, tab, unnamed
from federating import CLASSES, admit_trained, blobs, hashfed, put_codes, running_here
from hashfed import CodeSpace
from hashfed.items import Item
from hashfed.web.serving import Access, serving
from hashfed_client import Scope, connect
from hashfed_client.page.app import owner_page
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.store.space import receive_space
from hashfed_server.page.app import coordinator_page
from hashfed_sim.local import COORDINATOR, LocalFederation, free_ports
from serving_pages import documented_proxy, npy, picture

PHONE = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
ODD_LINKS = {
    MARKUP: " JaVa\tscript:window.ran=1",
    "x" * 500: "//example.org",
    "../a?b#c": "https://example.org/a",
}
DROP = """names => {
    const dataTransfer = new DataTransfer();
    for (const name of names) dataTransfer.items.add(new File(["1"], name));
    dispatchEvent(new DragEvent("drop", {dataTransfer}));
}"""


def admit_owners(federation, space):
    photos = admit_trained(federation, "photos", "image", 12, training={"epochs": 15})
    quiet = federation.admit("quiet", {"codes": "hold", "contact": "Ask desk@example.org"})
    put_codes(quiet, space, 120, modality="audio", prefix="tape-")
    odd = federation.admit("odd", {"share": ["title", "link", "preview"], "contact": MARKUP})
    receive_space(odd, space)
    (file := federation.root / "picture.png").write_bytes(picture(32))
    code = space.encode_labels(np.eye(1, len(space.classes), dtype=bool))[0].tobytes()
    item = Item("image", "", code, len(space.classes), {"place": "Oslo; east", MARKUP: MARKUP}, title=MARKUP)
    Collection(odd).add([(None, [item._replace(id=k, link=v, file=str(file)) for k, v in ODD_LINKS.items()])])
    federation.admit("late", {})
    return photos, quiet, odd


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    space, root = CodeSpace.build([*CLASSES, "fish"], 32), tmp_path_factory.mktemp("pages")
    with ExitStack() as stack:
        browser = stack.enter_context(chromium())
        federation = stack.enter_context(LocalFederation(root, space, name="consortium"))
        federation.serve()
        stack.enter_context(running_here(*admit_owners(federation, space)))
        client, everyone = stack.enter_context(connect(root / "photos")), Scope(include_own=True)
        federation.wait(
            lambda: (
                federation.answers("/readyz")
                and list(client.search(classes="bird", scope=everyone)[0].missing) == ["late"]
            ),
            "the owners",
        )
        page = stack.enter_context(owner_page(federation.owners["photos"]))
        link = stack.enter_context(serving(page, Access(write=True)))
        yield SimpleNamespace(federation=federation, client=client, page=page, link=link, browser=browser)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


def add_filter(page, field, sign, value):
    page.get_by_role("button", name="Add a filter").click()
    page.get_by_role("combobox", name="Field").select_option(field)
    page.get_by_role("combobox", name="Comparison").select_option(sign)
    page.get_by_role("combobox", name="Value").fill(value)
    page.keyboard.press("Enter")


def test_a_search_is_filtered_opened_and_downloaded_and_lives_in_its_address(world):
    def ids(**where):
        (result,) = world.client.search(classes="car", k=200, scope=Scope(owners="quiet", where=where))
        return [hit.id for hit in result.hits if not hit.weak or "car" in hit.classes]

    with tab(world.browser, world.link) as page:
        names, asked = page.locator("#hits .name"), []
        page.on("request", lambda request: "/api/" in request.url and asked.append(request.url))
        expect(page.get_by_role("button", name="boat", exact=True)).to_be_visible()
        page.keyboard.type("Car\n")
        expect(page.locator("#outcome")).to_contain_text("late (not ready)")
        page.get_by_role("combobox", name="Owner").select_option("quiet")
        expect(names).to_have_text(ids()[:24])
        page.get_by_role("button", name="Show more").click()
        expect(names).to_have_text(ids()[:48])
        add_filter(page, "year", ">=", "1")
        expect(names).to_have_text(ids(year={">=": 1})[:24])
        with page.expect_download() as download:
            page.get_by_role("button", name="Download as CSV").click()
        assert download.value.path().read_text("utf-8-sig").splitlines()[1].startswith("1,quiet,audio,tape-")
        for move in (page.go_back, page.reload):
            move()
            expect(names).to_have_text(ids()[:48])
        (copy := page.context.new_page()).goto(page.url)
        expect(copy.locator("#hits .name")).to_have_text(ids()[:48])
        copy.close()
        names.first.click()
        expect(page.get_by_role("link", name="desk@example.org")).to_be_visible()
        assert unnamed(page) == []
        page.get_by_role("button", name="More like this").click()
        expect(page.locator("#query-chips")).to_contain_text(f"like quiet's {ids()[0]}")
        expect(names.first).to_be_visible()
        assert "token" not in page.url and all("/api/v1/" in url for url in asked) and unnamed(page) == []


def test_a_bad_file_is_explained_once_and_works_when_it_is_corrected(world, tmp_path):
    (features, labels), file = blobs(12, 4, seed=3), tmp_path / "mine.npy"
    with tab(world.browser, world.link) as page:
        errors, best = page.locator(".notice.bad"), page.locator("#hits .tag").first
        expect(page.get_by_title("Give rows of 12 image features")).to_be_visible()
        file.write_bytes(npy(features[:, :5]))
        page.set_input_files("#box [type=file]", file)
        expect(errors).to_contain_text(["mine.npy"])
        file.write_bytes(npy(features))
        page.set_input_files("#box [type=file]", file)
        expect(best).to_have_text(labels[0])
        page.get_by_label("Row of the file").fill("3")
        page.keyboard.press("Tab")
        page.reload()
        expect(best).to_have_text(labels[3])
        expect(errors).to_have_count(0)
        page.evaluate(DROP, ["a.npy", "b.npy"])
        expect(errors).to_have_text(["You gave 2 files, and a search takes one. Give them one at a time."])


def test_another_owners_words_stay_text_and_fit_a_phone(world):
    with tab(world.browser, world.link, **PHONE) as page:
        page.get_by_role("button", name="bird", exact=True).click()
        expect(page.locator("#hits .name", has_text=MARKUP).first).to_be_attached()
        page.get_by_role("button", name="Options and filters").click()
        add_filter(page, "place", "=", "oslo; EAST")
        expect(page.locator("#hits > li")).to_have_count(3)
        page.locator("#hits .stop").first.click()
        links = []
        for _ in ODD_LINKS:
            expect(page.locator("dialog img")).to_be_visible()
            expect(page.locator("dialog h2")).to_have_text(MARKUP)
            links += page.locator("dialog a").evaluate_all("all => all.map(a => a.href)")
            assert fits(page)
            page.keyboard.press("ArrowRight")
        assert links == ["https://example.org/a"] and page.evaluate("() => window.ran") is None


def test_a_slow_owner_is_asked_for_two_previews_at_once_and_not_again_after_a_failure(world):
    held = []
    with tab(world.browser, world.link) as page:
        page.route("**/preview?owner=odd*", lambda route: held.append(route))
        page.evaluate("location.hash = 'search?class=bird&owner=odd'")
        while len(held) < 2:
            page.wait_for_timeout(50)
        for route in held:
            route.fulfill(json={"gap": "too slow"})
        expect(page.get_by_text("No preview (too slow)")).to_have_count(3)
        assert len(held) == 2


def test_suggestions_are_corrected_confirmed_undone_and_learned_by_keyboard_alone(world):
    birds = [f"bird-{row}" for row in range(0, 24, 4)]
    world.client.label(birds, None)
    with tab(world.browser, world.link, **PHONE) as page:
        cards, done = page.locator("#items > li"), page.locator("#done")
        tab_to(page, page.get_by_role("link", name="Collection"))
        press(page, "Enter")
        expect(cards).to_have_count(48)
        tab_to(page, page.get_by_label("Which items to list"))
        page.keyboard.type("bird")
        expect(page.locator("#items-title")).to_have_text("Suggested as bird 6 items")
        tab_to(page, cards.first.get_by_role("checkbox"))
        press(page, "Space", "ArrowRight", "Space", "l", "f", "Enter")
        expect(done).to_have_text("Labelled 2 items as fish.")
        expect(cards).to_have_count(4)
        assert fits(page) and unnamed(page) == []
        press(page, "c", "c", "u")
        expect(done).to_have_text("Put back the earlier labels of 1 item.")
        expect(cards).to_have_count(3)
        press(page, "a", "c")
        expect(done).to_have_text("Confirmed 3 items.")
        given = [one.classes for one in world.client.labels() if one.id in birds]
        assert sorted(given) == [("bird",)] * 4 + [("fish",)] * 2
        tab_to(page, page.get_by_role("link", name="Training"))
        press(page, "Enter")
        expect(page.locator("#model tr", has_text="fish")).to_contain_text("no training rows")
        tab_to(page, page.get_by_role("button", name="Retrain"))
        press(page, "Enter")
        expect(page.get_by_role("progressbar", name="Training")).to_be_visible()
        expect(page.locator("#model")).to_contain_text("What the last retraining changed", timeout=200_000)
        expect(page.locator("#model tr", has_text="fish").last).not_to_contain_text("no training rows")
        assert fits(page)


def test_behind_the_documented_proxy_some_staff_write_and_the_others_read(world, tmp_path):
    port, page_port = free_ports(2)
    files = {name: tmp_path / name for name in ("page.token", "read.token")}
    access = Access(page_port, files["page.token"], f"localhost:{port}", True, files["read.token"])
    keys = world.federation.coordinator.server_certificate_file, world.federation.coordinator.server_key_file
    with (
        serving(world.page, access),
        documented_proxy(
            tmp_path, port, page_port, {k: v.read_text() for k, v in files.items()}, *keys
        ) as url,
    ):
        for user in ("ann", "eve"):
            signed_in = {
                "http_credentials": {"username": user, "password": user},
                "ignore_https_errors": True,
            }
            with tab(world.browser, f"{url}#collection?find=OG-119", **signed_in) as page:
                page.locator("#items .stop").click()
                if user == "ann":
                    page.get_by_role("button", name="Clear label").click()
                    expect(page.locator("#done")).to_have_text("Cleared the label of 1 item.")
                else:
                    expect(page.locator("header")).to_contain_text("read-only")
                    page.get_by_role("button", name="More like this").click()
                    expect(page.locator("#hits .tag").first).to_have_text("dog")


def test_the_coordinator_sees_owners_and_who_searched_whom(world):
    world.client.search(classes="dog")
    with (
        serving(coordinator_page(world.federation.coordinator)) as link,
        tab(world.browser, link, **PHONE) as page,
    ):
        for shown in ("ready", "online", "120 image"):
            expect(page.locator("#owners tr", has_text="photos")).to_contain_text(shown)
        page.get_by_label("By owner").select_option("photos")
        page.get_by_label("Of owner").select_option("late")
        expect(page.locator("#audit tbody tr", has_not_text="late")).to_have_count(0)
        expect(page.locator("#audit")).to_contain_text("late missed a search (not ready)")
        assert fits(page) and unnamed(page) == []


def test_an_owner_that_went_away_while_it_trained_is_stopped(world):
    world.federation.coordinator.roster.note_status("late", '{"state": "training", "progress": 0.04}')
    assert (
        "| late   | stopped |"
        in hashfed("coordinator", "status", "-d", world.federation.coordinator.path).stdout
    )


def test_the_command_needs_its_token_and_the_page_tells_of_revocation_and_of_its_end(world):
    command = [sys.executable, "-m", "hashfed", "owner", "ui", "--dir", world.federation.root / "late"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            world.federation.coordinator.roster.revoke("late")
            with tab(world.browser, link.partition("#")[0]) as page:
                page.get_by_label("Link or token").fill("wrong")
                page.keyboard.press("Enter")
                expect(page.get_by_text("That token is wrong")).to_be_visible()
                page.get_by_label("Link or token").fill(link)
                page.keyboard.press("Enter")
                expect(page.locator("#state .badge")).to_have_text(["revoked", "read-only"])
                process.terminate()
                expect(page.locator("#trouble")).to_contain_text("does not answer")
        finally:
            process.terminate()


def test_once_the_coordinator_stops_every_view_says_so_and_no_query_counts_as_sent(world):
    def queries():
        return [sent for sent in Ledger(world.federation.owners["photos"]).totals() if sent.kind == "queries"]

    with tab(world.browser, world.link) as page:
        page.get_by_role("link", name="Ledger").click()
        expect(page.locator("#totals tr", has_text="codes")).to_contain_text("coordinator")
        world.federation.stop(COORDINATOR)
        before = queries()
        expect(page.locator("#connection")).to_contain_text("The coordinator cannot be reached")
        expect(page.locator("#state")).to_have_text("not connected")
        page.get_by_role("link", name="Search").click()
        page.get_by_role("button", name="dog", exact=True).click()
        expect(page.locator("#outcome")).to_contain_text("did not get through")
        assert queries() == before
