"""Headless Chromium, for the viewer's benchmark and its tests."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from selenium.webdriver import Chrome, ChromeOptions
from selenium.webdriver.chrome.service import Service

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--disable-dev-shm-usage", "--window-size=1440,1040"]


@contextlib.contextmanager
def chromium(*more_flags: str) -> Iterator[Chrome]:
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not browser_path or not driver_path:
        raise RuntimeError("needs chromium and chromedriver on the PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options = ChromeOptions()
        options.binary_location = browser_path
        options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
        # Chromium refuses to run as root with its sandbox.
        for flag in [*FLAGS, *more_flags, f"--user-data-dir={profile}",
                     *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
            options.arguments.append(flag)
        browser = Chrome(service=Service(driver_path), options=options)
        try:
            yield browser
        finally:
            browser.quit()
