"""Why a record has its status. The store keeps only the codes, so the wording may change freely."""

from enum import StrEnum


class Reason(StrEnum):
    UNKNOWN_KIND = "unknown_kind"
    MISSING_FIELD = "missing_field"
    NOT_TEXT = "not_text"
    BAD_VERDICT = "bad_verdict"
    BAD_WEIGHT = "bad_weight"
    BAD_HISTORY = "bad_history"
    UNUSABLE = "unusable"
    ERASED = "erased"
    TURN_ERASED = "turn_erased"
    NEEDS_HISTORY = "needs_history"
    ONLY_A_COMMENT = "only_a_comment"
    SUPERSEDED = "superseded"
    EXCLUDED = "excluded"
    USED_UP = "used_up"
    STILL_FAILS = "still_fails"
    TOO_LONG = "too_long"
    EXPIRED = "expired"
    LEARNED = "learned"
    WAITING = "waiting"
    ELIGIBLE = "eligible"


# Each `%s` takes a detail of the record, such as the field that is missing or the record that superseded it.
WORDING = {
    Reason.UNKNOWN_KIND: "feedback_kind is %s",
    Reason.MISSING_FIELD: "%s is missing",
    Reason.NOT_TEXT: "%s is not text",
    Reason.BAD_VERDICT: "value is %s, and should be up or down",
    Reason.BAD_WEIGHT: "weight is %s, and should be a finite number above 0",
    Reason.BAD_HISTORY: "history should be a list of turns, each with a role and a text as its content",
    Reason.UNUSABLE: "%s",
    Reason.ERASED: "its text was erased",
    Reason.TURN_ERASED: "an earlier turn of its conversation was erased",
    Reason.NEEDS_HISTORY: "it depends on earlier turns or a system prompt, and Trainfer takes neither",
    Reason.ONLY_A_COMMENT: "it has no better response, and replaying a critique teaches the model to recite it",
    Reason.SUPERSEDED: "superseded by %s",
    Reason.EXCLUDED: "excluded by %s",
    Reason.USED_UP: "it has used its replays (%s)",
    Reason.STILL_FAILS: "the model still fails its test, and it has used its replays (%s)",
    Reason.TOO_LONG: "it is too long for the trainer",
    Reason.EXPIRED: "it is older than %s hours",
    Reason.LEARNED: "the model gave its better response when last tested",
    Reason.WAITING: "it waits until %s",
    Reason.ELIGIBLE: "it is in the pool",
}
