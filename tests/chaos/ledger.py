"""Compares the mail that was sent with the events that arrived."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Arrival:
    source: str
    subject: str
    text: str
    event_id: str
    number: int
    """The event's `id`."""

    @classmethod
    def of(cls, event):
        data = event["data"]
        subject, text = data.get("subject"), (data.get("text") or "").strip()
        return cls(event["source"]["name"], subject, text, event["event_id"], event["id"])


@dataclass(frozen=True)
class Verdict:
    sent: int
    arrived: int
    repeats: int
    lost: int
    repeats_with_another_event_id: int
    event_ids_shared_by_mails: int
    ids_shared_by_mails: int
    wrong: int
    """Events for no mail that was sent, or with another mail's text."""

    @property
    def passed(self):
        shared = self.event_ids_shared_by_mails + self.ids_shared_by_mails
        return not (self.lost or self.repeats_with_another_event_id or shared or self.wrong)


def _shared(labels_of_mails):
    return sum(count > 1 for count in Counter(label for label, _ in labels_of_mails).values())


def compare(sent, arrivals):
    """`sent` maps each mail's source and subject to its text."""
    right = [it for it in arrivals if sent.get((it.source, it.subject)) == it.text]
    first_ids = {}
    changed = sum(
        first_ids.setdefault((it.source, it.subject), it.event_id) != it.event_id for it in right
    )
    return Verdict(
        sent=len(sent),
        arrived=len(first_ids),
        repeats=len(right) - len(first_ids),
        lost=len(sent) - len(first_ids),
        repeats_with_another_event_id=changed,
        event_ids_shared_by_mails=_shared({((it.source, it.event_id), it.subject) for it in right}),
        ids_shared_by_mails=_shared({(it.number, (it.source, it.subject)) for it in right}),
        wrong=len(arrivals) - len(right),
    )
