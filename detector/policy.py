"""What the operator has said about a site."""

from dataclasses import asdict
from typing import Any

from wire.addresses import parse_networks
from wire.errors import InputError
from wire.events import MAX_RULES, Control, Incident, Rule

MAX_BENIGN = 256  # marks remembered for later replays; a live stream keeps what it learned from older ones
MAX_IDS = 1024


class Policy:
    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.benign: list[Incident] = []
        self.ids: list[str] = []

    def record(self, control: Control) -> None:
        if control.action == "allow":
            self._allow(control.rule or Rule())
        elif control.action == "disallow":
            self.rules = [rule for rule in self.rules if rule != control.rule]
        elif control.action == "benign" and control.incident:
            self.benign = [*self.benign[1 - MAX_BENIGN :], control.incident]
        elif control.action == "rebaseline":
            self.benign = []
        self.ids = [*self.ids[1 - MAX_IDS :], control.id]

    def state(self) -> dict[str, Any]:
        from wire.codec import encode_event

        benign = [encode_event(incident).decode() for incident in self.benign]
        return {"rules": [asdict(rule) for rule in self.rules], "benign": benign, "ids": self.ids}

    def load(self, state: dict[str, Any]) -> None:
        from wire.codec import decode_event

        self.rules, self.ids = [Rule(**rule) for rule in state["rules"]], state["ids"]
        self.benign = [event for event in map(decode_event, state["benign"]) if isinstance(event, Incident)]

    def _allow(self, rule: Rule) -> None:
        if rule == Rule():
            raise InputError("an allow rule needs a host, a peer or a port")
        parse_networks(filter(None, (rule.host, rule.peer)))
        if rule not in self.rules:
            if len(self.rules) >= MAX_RULES:
                raise InputError(f"a site has at most {MAX_RULES} allow rules")
            self.rules = [*self.rules, rule]
