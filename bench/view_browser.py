"""Headless browsers, for the viewer's benchmark and its tests."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from selenium.webdriver import Chrome, ChromeOptions, Firefox, FirefoxOptions
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.firefox.service import Service as FirefoxService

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


@contextlib.contextmanager
def firefox(driver: Path) -> Iterator[Firefox]:
    options = FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox") or "firefox"
    options.arguments.extend(["--headless", "--width=1440", "--height=1040"])
    # With these it makes no connection of its own.
    for name, value in {"network.dns.disabled": True, "network.proxy.type": 1,
                        "network.proxy.socks": "127.0.0.1", "network.proxy.socks_port": 1,
                        "network.proxy.socks_remote_dns": True,
                        "network.proxy.failover_direct": False}.items():
        options.preferences[name] = value
    browser = Firefox(service=FirefoxService(str(driver), log_path=os.devnull), options=options)
    try:
        yield browser
    finally:
        browser.quit()
