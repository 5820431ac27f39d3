"""A rule's life: proposed, checked, approved, retired. Each step commits with its line of history."""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace

from signfor.errors import SignforError, bad_input
from signfor.wire import Page
from signfor.wire_learning import Action, Change, Episode, Replay, Rule, RuleQuery, RuleReport, RuleText
from signfor_broker.clock import rfc3339
from signfor_broker.learning.admission import Kind, admit
from signfor_broker.learning.episodes import Episodes
from signfor_broker.learning.replay import before_and_after, replay
from signfor_broker.learning.rule_file import composed, parse_rule
from signfor_broker.learning.signer import OPERATOR, Signer
from signfor_broker.listing import Where
from signfor_broker.store.database import Store
from signfor_broker.store.rows import Rows
from signfor_broker.store.transaction import Tx

_DAY = 86_400_000


class _Cited(Struct):
    episodes: list[Episode]
    targets: set[Kind]


class Rulebook:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._episodes = Episodes(store)

    async def propose(self, toml: str, signer: Signer) -> tuple[Rule, bool]:
        """Also say whether anything changed. A name that is in use makes this an edit."""
        text, ids = parse_rule(toml)
        messages = {message.id: message for message in self._store.find_many(ids)}
        episodes = await self._episodes.of(list(messages.values()))
        cited = _Cited(episodes, admit(self._store, episodes))

        def store(tx: Tx) -> tuple[Rule, bool]:
            old = _get(tx, text.name)
            if old:
                same_ids = {episode.message_id for episode in _cited(tx, old).episodes} == messages.keys()
                if old.state != "retired" and same_ids and _text(old) == text:
                    return old, False
                _require_author(tx, old, signer, "edit")
            _spend(tx, "proposed", "proposals and edits")
            rule = Rule(
                **asdict(text), version=old.version + 1 if old else 1, state="proposed", author=signer.name
            )
            tx.execute(
                "INSERT INTO rules (name, state, rule, cited) VALUES (?1, '', '', ?2)"
                " ON CONFLICT (name) DO UPDATE SET cited = ?2",
                rule.name,
                _json(cited),
            )
            return _save(tx, rule, "proposed", signer, toml), True

        return await self._store.write(store)

    async def check(self, name: str, signer: Signer, limit: int) -> Replay:
        """An approved rule stays approved, whatever comes out: only a person takes that back."""
        tried = _in_use(self._store, name)
        result = await replay(self._episodes, tried, _cited(self._store, tried).targets, limit)
        action: Action = "check_failed" if result.refusal else "check_passed"

        def store(tx: Tx) -> Rule:
            rule = _in_use(tx, name, tried.version)
            last = tx.value(
                "SELECT action FROM rule_history WHERE name = ? ORDER BY id DESC LIMIT 1", rule.name
            )
            # Checks spend no budget, so a loop of them must not grow the history.
            if last == action:
                return rule
            if rule.state != "approved":
                rule = replace(rule, state="proposed" if result.refusal else "checked")
            return _save(tx, rule, action, signer, _gist(result))

        return replace(result, rule=await self._store.write(store))

    async def approve(self, name: str, signer: Signer, version: int | None) -> Rule:
        read = _in_use(self._store, name, version)
        # Whoever gives no name as the author could be any operator.
        if read.author.casefold() == signer.name.casefold() or (
            read.author == OPERATOR and signer.is_operator
        ):
            raise bad_input(
                f"{read.name!r} is by {read.author}, and an author cannot approve their own rule.",
                "It takes two: an agent or a named person (--as NAME) proposes, and the operator approves.",
                "self_approval",
            )
        signer.require_operator("approve a rule")
        if read.state == "approved":
            return read
        _require_checked(read)
        if version is None and read.version > 1:
            raise bad_input(
                f"{read.name!r} has been edited, so an approval must say which version was read.",
                f"Read it with `signfor rules show`, then approve with --version {read.version}.",
                "rule_changed",
            )
        # Traffic since the check may refute it.
        result = await replay(self._episodes, read, _cited(self._store, read).targets, 0)
        if refusal := result.refusal:
            await self.check(name, signer, 0)
            raise SignforError(refusal.code, refusal.fact, "It was not approved.", refusal.action)

        def store(tx: Tx) -> Rule:
            rule = _in_use(tx, name, read.version)
            if rule.state == "approved":
                return rule
            _require_checked(rule)
            _spend(tx, "approved", "approvals")
            rule = replace(rule, state="approved", approver=signer.name, approved_at=rfc3339(tx.now))
            return _save(tx, rule, "approved", signer, _gist(result))

        return await self._store.write(store)

    async def retire(self, name: str, signer: Signer, reason: str) -> Rule:
        """Spends no budget, so that bad advice can always be stopped."""

        def store(tx: Tx) -> Rule:
            rule = _find(tx, name)
            if rule.state == "retired":
                return rule
            _require_author(tx, rule, signer, "retire")
            return _save(tx, replace(rule, state="retired"), "retired", signer, reason)

        return await self._store.write(store)

    async def page(self, query: RuleQuery) -> Page[Rule]:
        where = Where()
        where.add("state = ?", query.state)
        ((total,),) = await self._store.scan(f"SELECT count(*) FROM rules {where}", *where.params)
        where.add("id > ?", query.cursor and int(query.cursor))
        rows = await self._store.scan(
            f"SELECT id, rule FROM rules {where} ORDER BY id LIMIT ?", *where.params, query.limit + 1
        )
        items = [msgspec.json.decode(stored, type=Rule) for _, stored in rows[: query.limit]]
        return Page(items, total, str(rows[query.limit - 1][0]) if len(rows) > query.limit else None)

    async def report(self, name: str) -> RuleReport:
        rule = _find(self._store, name)
        cited = _cited(self._store, rule).episodes
        rows = await self._store.scan(
            "SELECT at, version, action, actor, detail FROM rule_history WHERE name = ? ORDER BY id",
            rule.name,
        )
        times = {action: at for at, version, action, *_ in rows if version == rule.version}
        periods = await before_and_after(
            self._episodes, rule.condition, times.get("approved"), times.get("retired")
        )
        return RuleReport(rule, cited, [Change(rfc3339(at), *rest) for at, *rest in rows], *periods)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _text(rule: Rule) -> RuleText:
    return RuleText(*astuple(rule)[: len(RuleText.__struct_fields__)])


def _gist(result: Replay) -> str:
    if result.refusal:
        return result.refusal.fact
    failures, healthy = result.target_failures.total, result.healthy_quiet.total
    return f"fires on {failures} target failures and 0 of {healthy} healthy episodes"


def _get(rows: Rows, name: str) -> Rule | None:
    stored = rows.value("SELECT rule FROM rules WHERE name = ?", composed(name))
    return msgspec.json.decode(stored, type=Rule) if stored else None


def _cited(rows: Rows, rule: Rule) -> _Cited:
    return msgspec.json.decode(rows.value("SELECT cited FROM rules WHERE name = ?", rule.name), type=_Cited)


def _find(rows: Rows, name: str) -> Rule:
    if rule := _get(rows, name):
        return rule
    raise bad_input(f"No rule is named {name[:200]!r}.", "See `signfor rules list`.", "not_found")


def _in_use(rows: Rows, name: str, version: int | None = None) -> Rule:
    rule = _find(rows, name)
    if rule.state == "retired":
        raise bad_input(f"{rule.name!r} is retired.", "Propose it again to bring it back.", "conflict")
    if version not in (None, rule.version):
        raise bad_input(
            f"{rule.name!r} is at version {rule.version}, not {version}.",
            "Read it again with `signfor rules show`.",
            "rule_changed",
        )
    return rule


def _require_checked(rule: Rule) -> None:
    if rule.state != "checked":
        raise bad_input(
            f"Version {rule.version} of {rule.name!r} has not passed a check.",
            "Run `signfor rules check` on it.",
            "not_checked",
        )


def _require_author(rows: Rows, rule: Rule, signer: Signer, verb: str) -> None:
    wrote = "SELECT 1 FROM rule_history WHERE name = ? AND action = 'proposed' AND actor = ?"
    if not rows.value(wrote, rule.name, signer.name):
        signer.require_operator(f"{verb} a rule by {rule.author}")


def _spend(tx: Tx, action: Action, what: str) -> None:
    """Approvals are counted apart, so that an agent's loop of proposals cannot lock the operator out."""
    budget = tx.config.rule_changes_per_day
    oldest = tx.value(
        "SELECT at FROM rule_history WHERE action = ? AND at > ? ORDER BY at DESC LIMIT 1 OFFSET ?",
        action,
        tx.now - _DAY,
        budget - 1,
    )
    if oldest:
        raise bad_input(
            f"The budget for {what} is spent: {budget} in 24 hours (rule_changes_per_day).",
            f"Try again after {rfc3339(oldest + _DAY)}.",
            "budget_spent",
        )


def _save(tx: Tx, rule: Rule, action: Action, signer: Signer, detail: str) -> Rule:
    tx.execute("UPDATE rules SET state = ?, rule = ? WHERE name = ?", rule.state, _json(rule), rule.name)
    tx.execute(
        "INSERT INTO rule_history (name, version, at, action, actor, detail) VALUES (?, ?, ?, ?, ?, ?)",
        *(rule.name, rule.version, tx.now, action, signer.name, detail),
    )
    return rule
