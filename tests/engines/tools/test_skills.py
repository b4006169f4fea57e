import os

import pytest

from golemd_server.engines.tools.contract import ToolOutput

SKILL = "---\nname: refunds\ndescription: How to refund.\n---\nSee docs/rules.md.\n"


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "skills" / "refunds"
    (folder / "docs").mkdir(parents=True)
    (folder / "SKILL.md").write_text(SKILL)
    (folder / "docs" / "rules.md").write_bytes("\ufeff30 días\r\n".encode())
    return folder


async def test_there_is_no_tool_without_skills(open_toolbox):
    assert (await open_toolbox()).tools == {}


async def test_a_skill_and_its_files_are_read_unasked(open_toolbox, skill):
    box = await open_toolbox()
    assert not box.tools["read_skill"].needs_approval
    assert await box.call("read_skill", name="refunds") == ToolOutput(SKILL)
    for path, content in [(".", "SKILL.md\ndocs/"), ("docs/rules.md", "30 días\n")]:
        assert await box.call("read_skill", name="refunds", path=path) == ToolOutput(content)


async def test_nothing_outside_skills_can_be_read(open_toolbox, skill, tmp_path):
    (tmp_path / ".env").write_text("KEY=hidden")
    (tmp_path / "skills-private").write_text("hidden")
    (skill / "link").symlink_to(tmp_path / ".env")
    (skill / "up").symlink_to(tmp_path)
    box = await open_toolbox()
    refusal = ToolOutput("Cannot read that: the path leads out of skills/", is_error=True)
    absolute = str(tmp_path / ".env")
    for path in ["../../.env", "../..", "../../skills-private", "link", "up/.env", absolute]:
        assert await box.call("read_skill", name="refunds", path=path) == refusal
    output = await box.call("read_skill", name="..", path=".env")
    assert output.is_error
    assert "the skills are refunds" in output.content


async def test_what_is_not_a_small_text_file_is_an_error(open_toolbox, skill):
    (skill / "huge").write_bytes(b"x" * 300_000)
    (skill / "image").write_bytes(b"\x89PNG")
    (skill / "loop").symlink_to("loop")
    os.mkfifo(skill / "pipe")
    box = await open_toolbox()
    for path in ["huge", "image", "loop", "pipe", "missing", "a\0b", "x" * 5000, 7]:
        assert (await box.call("read_skill", name="refunds", path=path)).is_error
