"""Uses the console as a person does: by the roles and names of what is on the page."""

from pathlib import Path

from playwright.async_api import expect

CONSOLE = Path(__file__).parents[2] / "clients" / "console"

expect.set_options(timeout=20_000)


class Tabs:
    def __init__(self, context):
        self.context = context
        self.errors = []
        context.on("weberror", lambda raised: self.errors.append(raised.error))

    async def open(self, url):
        page = await self.context.new_page()
        await page.goto(url)
        return Tab(page)


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.messages = page.get_by_role("region", name="Messages")
        self.texts = self.messages.locator(".markdown")
        self.sessions = page.get_by_role("navigation", name="Sessions")
        self.alert = page.get_by_role("alert")
        self.spoken = page.get_by_role("status")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def send(self, text):
        await self.box.fill(text)
        await self.box.press("Enter")
        await expect(self.box).to_have_value("")

    async def sign_in(self, token):
        await self.page.get_by_label("Token").fill(token)
        await self.page.keyboard.press("Enter")

    async def accessibility_faults(self):
        await self.page.evaluate((CONSOLE / "node_modules/axe-core/axe.min.js").read_text())
        found = await self.page.evaluate("axe.run({ preload: false })")
        return [(each["id"], each["nodes"][0]["html"]) for each in found["violations"]]
