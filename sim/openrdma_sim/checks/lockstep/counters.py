"""The counters of an idle NIC, against what the shadow has seen and done."""

from .mismatch import same, within
from .shadow import Shadow

_ALWAYS = (
    *("rx_frames", "rx_bad_frames", "rx_bad_icrc", "rx_foreign", "rx_trimmed"),
    *("flags", "events", "dma_errors"),
)
_TOKENS = ("tokens", "tokens_refused", "tokens_stray")
_BY_QP_STATE = (
    *_TOKENS,
    *("rx_bad_qp", "rx_packets", "rx_duplicates", "rx_out_of_window", "rx_marked", "rx_refused"),
    *("rx_sacks", "rx_acks", "rx_nacks", "rx_stale_feedback", "qp_errors"),
)
_COMMANDED = ("tx_resent", "tx_probes", "tx_raw")
_SENT = (*_COMMANDED, "tx_packets", "tx_sacks", "tx_acks", "tx_naks", "tx_nacks")


def check_counters(shadow: Shadow, nic: dict[str, int]) -> None:
    model = shadow.counts

    def total(what: str, expected: int, *names: str) -> None:
        same(f"counter {what}", expected, sum(nic[name] for name in names))

    for name in _ALWAYS:
        total(name, model[name], name)
    total("of all tokens", sum(model[name] for name in _TOKENS), *_TOKENS)
    total("rx_raw_dropped", model["for_host"] - model["raw_stored"], "rx_raw_dropped")
    for name in _SENT:
        within(f"counter {name}", model[name], model[name] + nic["tx_no_port"], nic[name], 32)
    total("of all frames sent", sum(model[name] for name in _SENT) + nic["tx_no_port"], *_SENT)
    # The ports do not show which side of a QP's end each token, packet or command fell on.
    lives = shadow.lives.values()
    if shadow.raced or shadow.ended_at is not None or any(life.cut_short for life in lives):
        return
    model["qp_errors"] = sum(bool(life.shown) for life in lives)
    for name in _BY_QP_STATE:
        total(name, model[name], name)
    within("counter ev_skips", 0, model["ev_skips"], nic["ev_skips"], 32)
    if not model["qp_errors"] and not model["dma_errors"]:
        fates = (*_COMMANDED, "commands_cancelled", "commands_dropped")
        total("of all commands", model["commands"], *fates)
