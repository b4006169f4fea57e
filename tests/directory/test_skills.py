import pytest

from golemd_server.directory.contents import SkillInfo
from golemd_server.directory.skills import MAX_SKILLS

SKILL = "---\nname: refunds\ndescription: >\n  Handles refunds,\n  no fuss.\n---\nBody: a: b\n---\n"


@pytest.mark.parametrize(
    "text",
    [
        SKILL,
        "\ufeff" + SKILL.replace("\n", "\r\n"),
        "\n" + SKILL.replace("---", "--- "),
        SKILL.replace("description", "Description"),
    ],
)
def test_a_skill_is_its_folders_name_and_its_description(load, tmp_path, text):
    directory = load("", {"skills/refunds/SKILL.md": text, "skills/empty/other.txt": ""})
    assert directory.skills == (
        SkillInfo("refunds", "Handles refunds, no fuss.", tmp_path / "skills/refunds"),
    )
    assert directory.warnings == ()


def test_skills_come_in_name_order(load):
    skills = load("", {f"skills/{name}/SKILL.md": SKILL for name in "cab"}).skills
    assert [skill.name for skill in skills] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Refunds", "does not begin with front matter"),
        ("---\ndescription: unclosed", "does not begin with front matter"),
        ("---\nname: a\n---", "has no description"),
        ("---\ndescription: Use when: asked\n---", "SKILL.md:2: not valid YAML"),
    ],
)
def test_a_skill_with_faulty_front_matter_is_still_listed(load, text, cause):
    directory = load("", {"skills/a/SKILL.md": text})
    assert [(skill.name, skill.description) for skill in directory.skills] == [("a", "a")]
    assert cause in directory.warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("skill.md", SKILL, "must be named SKILL.md"), ("SKILL.md", b"\xff", "not UTF-8")],
)
def test_a_skill_that_cannot_be_read_is_left_out_with_a_warning(load, name, content, cause):
    directory = load("", {f"skills/a/{name}": content, "skills/b/SKILL.md": SKILL})
    assert [skill.name for skill in directory.skills] == ["b"]
    assert cause in directory.warnings[0]


def test_a_long_description_is_cut_with_a_warning(load):
    directory = load("", {"skills/a/SKILL.md": f"---\ndescription: {'x' * 2000}\n---"})
    assert len(directory.skills[0].description) == 1024
    assert "cut to 1,024" in directory.warnings[0]


def test_too_many_skills_are_refused(refusal):
    files = {f"skills/{n}/SKILL.md": "" for n in range(MAX_SKILLS + 1)}
    assert "limit of 1,000 skills" in refusal("", files)
