"""After Back, a reload or a pasted link, each control and what it shows agree."""

import pytest
from selenium.webdriver import Keys
from support.markup_audit import CLASS_NAMES

READ_STATE = """[
    [...document.querySelectorAll("main :is(select, input)")].map(control => control.value),
    [...document.querySelectorAll("main :is(output, .pager, .card, .matrix, table.data)")].map(view => view.innerText),
    [...document.querySelectorAll("main .overlay")].map(overlay => getComputedStyle(overlay).opacity),
]"""


def change_every_view(page):
    page.click_element("[data-id=every-class] th:nth-child(2) button")
    page.find_element(".block:has([data-id=every-class]) [name=search]").send_keys(CLASS_NAMES[3])
    page.select_option("[name=values]", "row")
    page.select_option(".operating-points-block [name=class]", 2)
    page.select_option("[name=metric]", "recall")
    page.find_element("main .opacity-control input").send_keys(Keys.HOME)
    page.select_option("[name=outcome]", "tp")
    page.click_element(".result-bar .pager button:last-child")


def test_state_survives_back_reload_and_pasted_link(markup_page_path, open_page, tmp_path):
    page = open_page(markup_page_path)
    initial_state = page.evaluate(READ_STATE)
    change_every_view(page)
    expected = page.evaluate(READ_STATE)
    fragment = page.evaluate("location.hash")
    assert all(initial != changed for initial, changed in zip(initial_state, expected, strict=True))
    assert page.read_texts("[data-id=every-class] td:first-child") == [CLASS_NAMES[3]]

    page.click_element(".matrix .incorrect a")
    assert page.evaluate(READ_STATE) != expected
    page.driver.back()
    page.wait_until(lambda: page.evaluate(READ_STATE) == expected)

    (tmp_path / "other.html").write_text("<!doctype html><title>Other</title>")
    page.driver.get((tmp_path / "other.html").as_uri())
    page.driver.back()
    page.wait_until_ready()
    assert page.evaluate(READ_STATE) == expected

    page.reload_page()
    assert page.evaluate(READ_STATE) == expected
    assert open_page(markup_page_path, fragment).evaluate(READ_STATE) == expected

    page.evaluate("location.hash = '#top'")
    page.wait_until(lambda: page.evaluate(READ_STATE) == initial_state)


@pytest.mark.parametrize("value", ["%22%5D%3Cb%20id%3Dx%3E", "99999"])
def test_link_with_unknown_values_shows_defaults(markup_page_path, open_page, value):
    page = open_page(markup_page_path)
    expected = page.evaluate(READ_STATE)
    names = page.evaluate("['explorer', ...[...document.querySelectorAll('[data-state]')].map(e => e.dataset.state)]")
    keys = ("class", "kind", "outcome", "order", "subset", "cell", "sort", "focus", "values", "size", "metric")

    open_page(markup_page_path, f"#{value}?" + "&".join(f"{name}.{key}={value}" for name in names for key in keys))

    assert page.evaluate(READ_STATE) == expected


def test_sign_off_survives_reload_and_stays_out_of_url(write_block_page, open_page):
    page = open_page(write_block_page())
    page.click_element("[value=Reject]")
    page.click_element(".sign-off .controls button")
    page.press_keys("Third <b>signer</b>")

    page.reload_page()

    assert page.read_texts(".signer [aria-label=Name]")[2] == "Third <b>signer</b>"
    assert page.find_element("[value=Reject]").is_selected()
    assert "signer" not in page.driver.current_url
