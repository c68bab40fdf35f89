"""Drives and inspects a page of `urnic view` in a headless browser."""

from pathlib import Path
from typing import Any

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.support.ui import Select, WebDriverWait


class Page:
    def __init__(self, browser: WebDriver, path: Path, fragment: str = "") -> None:
        self.browser = browser
        browser.get("about:blank")
        browser.get(path.as_uri() + fragment)
        # The list replaces its entries in the first frame, and a browser may report the page as
        # loaded before that.
        browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")

    def each(self, selector: str, expression: str = "it.textContent") -> list[Any]:
        """`expression` for each element `it` that matches."""
        values: list[Any] = self.browser.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map((it) => {expression})",
            selector)
        return values

    def text(self, selector: str) -> str:
        return " ".join(" ".join(self.each(selector)).split())

    def wait_for(self, selector: str, text: str) -> None:
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: text in self.text(selector))

    def click(self, selector: str) -> None:
        self.browser.find_element(By.CSS_SELECTOR, selector).click()

    def missed_clicks(self, selector: str, attribute: str) -> list[str]:
        """The matching elements with a point on their middle line where a click reaches another
        value of `attribute` than their own."""
        missed: list[str] = self.browser.execute_script("""
            const [selector, attribute] = arguments;
            const valueAt = (it) => it.closest(`[${attribute}]`)?.getAttribute(attribute);
            return [...document.querySelectorAll(selector)].filter((it) => {
              it.scrollIntoView({ block: "center" });
              const { left, right, top, bottom } = it.getBoundingClientRect();
              for (let x = left + 2; x < right - 2; x++) {
                const hit = document.elementFromPoint(x, (top + bottom) / 2);
                if (valueAt(hit) !== valueAt(it)) return true;
              }
              return false;
            }).map((it) => it.outerHTML);""", selector, attribute)
        return missed

    def press(self, *keys: str) -> None:
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def choose(self, which: str, name: str) -> None:
        Select(self.browser.find_element(By.ID, f"filter-{which}")).select_by_visible_text(name)

    def listed(self) -> list[int]:
        return [int(number) for number in self.each(".entry .number")]

    def arrows(self) -> list[str]:
        """As "> WRITE FIRST PSN 1", with "<" towards the requester and "x" for a loss."""
        return self.each(
            "#timing .row.arrow",
            "(it.matches('.lost') ? 'x ' : it.matches('.side-0') ? '> ' : '< ')"
            "+ it.querySelector('.label').textContent")

    def moment(self) -> dict[str, Any]:
        """What the two diagrams show at the cursor."""
        shown: dict[str, Any] = self.browser.execute_script("""
            const all = (selector, name) =>
              [...document.querySelectorAll(selector)].map((it) => it.dataset[name]).sort();
            const row = document.querySelector("#timing .row.current");
            return {
              row: (row.querySelector(".name") ?? row.querySelector(".words")).textContent.trim(),
              requester: all("#blocks .side.side-0 .lit", "block"),
              responder: all("#blocks .side.side-1 .lit", "block"),
              pcie: all("#blocks .over-pcie", "arrow"),
              link: all("#blocks .link", "link"),
              caught: [...all("#blocks .caught", "side"), ...all("#blocks .caught", "block")],
            };""")
        return shown

    def step_through(self) -> list[dict[str, Any]]:
        self.press(Keys.HOME)
        moments = []
        for _ in range(int(self.text("#position").split("/")[1])):
            moments.append(self.moment())
            self.press(Keys.ARROW_RIGHT)
        return moments

    def all_text(self) -> str:
        """The text of both diagrams, and of the caption at every step."""
        words: str = self.browser.execute_script("""
            const text = (id) => document.getElementById(id).textContent;
            let words = text("timing") + text("blocks");
            for (let step = 0; step <= Number(document.getElementById("slider").max); step++) {
              words += ` ${text("caption")}`;
              document.getElementById("forward").click();
            }
            return words;""")
        return words

    def draw_every_step(self) -> None:
        """Much quicker than step_through, for tests that only look for errors."""
        self.browser.execute_script("""
            const steps = Number(document.getElementById("slider").max);
            for (let step = 0; step < steps; step++) document.getElementById("forward").click();""")
