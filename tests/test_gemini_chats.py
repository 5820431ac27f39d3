"""The reader of the Gemini CLI's transcripts."""

import json
import uuid

import pytest

from signfor_broker.envelope import header
from signfor_broker.routes.base import Unreadable
from signfor_broker.routes.terminal.gemini_chats import GeminiRecords

ONE, TWO = str(uuid.uuid4()), str(uuid.uuid4())
ANSWER = {"id": "a", "timestamp": "2027-01-02T11:00:09.000Z", "type": "gemini", "content": "ok"}


def prompt(*message_ids, key="p"):
    text = "\n\n".join(f"{header(message_id)}\nhello\n[signfor end]" for message_id in message_ids)
    return {"id": key, "timestamp": "2027-01-02T11:00:05.000Z", "type": "user", "content": [{"text": text}]}


class Project:
    def __init__(self, home):
        self.home, self.chats = home, home / "tmp/project/chats"
        self.chats.mkdir(parents=True)
        (self.chats.parent / ".project_root").write_text("/project")
        self.records = GeminiRecords([str(home)], "/project")
        self.write({"sessionId": "s"})
        self.marks = {message_id: self.records.mark(message_id) for message_id in (ONE, TWO)}

    def write(self, *records, name="session-1.jsonl"):
        with (self.chats / name).open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def read(self):
        return [(found.message_id, found.note.kind.name) for found in self.records.read(self.marks)]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_merged_messages_are_in_history_and_then_answered_together(project):
    project.write(prompt(ONE, TWO), {"$set": {"lastUpdated": "now"}})
    assert project.read() == [(ONE, "IN_HISTORY"), (TWO, "IN_HISTORY")]
    project.write(ANSWER)
    assert project.read() == [(ONE, "ANSWERED"), (TWO, "ANSWERED")]


@pytest.mark.parametrize("removal", [{"$patch": {"removeIds": ["p"]}}, {"$rewindTo": "p"}])
def test_a_later_answer_does_not_count_for_a_prompt_that_was_removed(project, removal):
    project.write(prompt(ONE), removal, ANSWER)
    assert project.read() == [(ONE, "IN_HISTORY"), (ONE, "MODEL_FAILED")]


def test_an_older_answer_that_is_written_again_answers_nothing(project):
    project.write(prompt(ONE), ANSWER | {"timestamp": "2027-01-02T11:00:01.000Z"})
    assert project.read() == [(ONE, "IN_HISTORY")]


def test_an_id_that_a_tool_or_the_model_quotes_proves_nothing(project):
    result = {"functionResponse": {"response": {"output": header(ONE)}}}
    project.write(prompt() | {"content": [result]}, ANSWER | {"content": header(ONE)})
    assert project.read() == []


def test_a_new_conversation_is_found_also_after_a_restart(project):
    project.write(prompt(ONE), ANSWER, name="session-2.jsonl")
    project.records = GeminiRecords([str(project.home)], "/project")
    assert project.read() == [(ONE, "IN_HISTORY"), (ONE, "ANSWERED")]


def test_an_unknown_record_that_names_a_message_is_not_taken_for_nothing(project):
    project.write({"kind": "prompt", "text": header(ONE)})
    with pytest.raises(Unreadable, match="unknown format"):
        project.read()


def test_a_project_without_transcripts_cannot_be_checked(project):
    project.records = GeminiRecords([str(project.home)], "/another")
    with pytest.raises(Unreadable, match="gemini_dirs"):
        project.read()
