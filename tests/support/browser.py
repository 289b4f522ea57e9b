"""Drives Chromium and Firefox through WebDriver. Each needs its driver on PATH, and nothing is downloaded."""

import base64
import contextlib
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.print_page_options import PrintOptions
from selenium.webdriver.support.wait import WebDriverWait

TIMEOUT_SECONDS = 60
_CHROMIUM_ARGUMENTS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-dev-shm-usage"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


def find_program(*names):
    """Return the first of `names` on PATH. Without one, the test is skipped, or fails if browsers are required."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("ONNX_AUDIT_REQUIRE_BROWSERS") else pytest.skip)(f"{names[0]} is not installed")
    return path


class Browser(contextlib.AbstractContextManager):
    """One browser with one tab. `errors` collects its console messages and uncaught exceptions."""

    def __init__(self, name, download_directory, has_javascript=True):
        self.name = name
        self.download_directory = download_directory
        self.has_javascript = has_javascript
        self.errors = []
        self.driver = {"chromium": self._start_chromium, "firefox": self._start_firefox}[name]()
        self.driver.script.add_console_message_handler(lambda entry: self.errors.append(entry.text))
        self.driver.script.add_javascript_error_handler(lambda entry: self.errors.append(entry.text))

    def __exit__(self, *exception_info):
        self.driver.quit()

    def open_page(self, path, fragment="", width=1280):
        """Load the file afresh, and return this browser once a report's scripts have started."""
        self.driver.get("about:blank")
        viewport = {"width": width, "height": 800}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        self.driver.get(path.as_uri() + fragment)
        self.wait_until_ready()
        return self

    def reload_page(self):
        self.driver.refresh()
        self.wait_until_ready()

    def wait_until(self, predicate):
        return WebDriverWait(self.driver, TIMEOUT_SECONDS, poll_frequency=0.05).until(lambda _: predicate())

    def wait_until_ready(self):
        if self.has_javascript:
            is_ready = "document.documentElement.dataset.ready || !document.querySelector('script[type=module]')"
            self.wait_until(lambda: self.errors or self.evaluate(is_ready))

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_elements(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def read_texts(self, selector):
        """Return the text of each visible match."""
        elements = "[...document.querySelectorAll(arguments[0])].filter(element => element.checkVisibility())"
        return self.evaluate(f"{elements}.map(element => element.innerText ?? '')", selector)

    def read_text(self, selector):
        (text,) = self.read_texts(selector)
        return text

    def click_element(self, selector_or_element):
        """Center the element first, since a sticky header may cover it at an edge."""
        element = (
            self.find_element(selector_or_element) if isinstance(selector_or_element, str) else selector_or_element
        )
        self.evaluate("arguments[0].scrollIntoView({block: 'center', inline: 'center'})", element)
        element.click()

    def select_option(self, selector, value):
        options = "[...document.querySelector(arguments[0]).options]"
        self.click_element(
            self.evaluate(f"{options}.find(option => option.value === arguments[1])", selector, str(value))
        )

    def press_keys(self, *keys):
        """Send `keys` to the focused element."""
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def wait_for_download(self):
        """Return the path of the one downloaded file. Firefox first creates it empty."""

        def find_complete_file():
            paths = list(self.download_directory.iterdir())
            is_complete = len(paths) == 1 and paths[0].suffix == ".csv" and paths[0].stat().st_size
            return is_complete and paths[0]

        return self.wait_until(find_complete_file)

    def print_pdf(self):
        options = PrintOptions()
        options.set_page_size(PrintOptions.A4)
        return base64.b64decode(self.driver.print_page(options))

    def _start_chromium(self):
        options = webdriver.ChromeOptions()
        options.binary_location = find_program("chromium", "google-chrome")
        options.enable_bidi = True
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for argument in (*_CHROMIUM_ARGUMENTS, *(["--no-sandbox"] if is_root else [])):
            options.add_argument(argument)
        preferences = {"download.default_directory": str(self.download_directory)}
        if not self.has_javascript:
            preferences["profile.managed_default_content_settings.javascript"] = 2
        options.add_experimental_option("prefs", preferences)
        return webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver")))

    def _start_firefox(self):
        options = webdriver.FirefoxOptions()
        options.binary_location = find_program("firefox-esr", "firefox")
        options.enable_bidi = True
        options.add_argument("-headless")
        options.set_preference("javascript.enabled", self.has_javascript)
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(self.download_directory))
        return webdriver.Firefox(options, webdriver.FirefoxService(find_program("geckodriver")))
