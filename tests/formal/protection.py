"""Proofs that no write leaves its region: the verdict on a request, and then its bursts."""

from amaranth import C, Cat, Mux, Signal

from openrdma.abi.tables import PAGE_BITS
from openrdma.abi.wire import Opcode
from openrdma_rtl.layouts import FLAG_BYTES, SIZE, ArrivalKind, Location, Request
from openrdma_rtl.lib.bits import low_mask, struct
from openrdma_rtl.receive.classifier import has_immediate
from openrdma_rtl.receive.protection import Protection
from openrdma_rtl.translation import PageWalk

from .harness import differ, implies
from .proof import TINY, Edit, Fault, Proof

_PAGE = 1 << PAGE_BITS
_LARGEST_PAGE = 9
_LARGEST_MTU = 4
_ASKED = ("kind", "qp", "opcode", "va", "rkey", "size")


def _watched(item):
    return item.timestamp[0]


def protection(h):
    """`asked` is any one request, among any others. The tables hold anything."""
    block = Protection(TINY)
    form = h.add("protection", block)
    check = form.child("regions")
    asked, request = h.fixed("asked", Request), h.source("request", block.i).p
    h.assume(
        (asked.kind == ArrivalKind.WRITE)
        & implies(_watched(request), ~differ(request, asked, *_ASKED))
    )
    h.sink("arrival", block.o)
    h.m.d.comb += block.settings.eq(h.free("settings", block.settings.shape()))
    qp, region = form.entry("qp_table", asked.qp), check.entry("region_table", asked.rkey)
    h.assume((qp.mtu <= _LARGEST_MTU) & (region.page_size <= _LARGEST_PAGE))

    flag = h.named(
        "flag", qp.flag_mode & (asked.opcode == Opcode.WRITE_ONLY_IMM) & (asked.size == 0)
    )
    writes = flag | asked.size.any()
    extent = h.named("extent", Mux(flag, FLAG_BYTES - 1, (asked.size - 1)[:SIZE]))
    end = h.named("last_byte", asked.va + extent)
    permitted = (region.key == asked.rkey) & (region.pd == qp.pd) & region.remote_write
    inside = h.named("inside", permitted & (asked.va >= region.first) & (end <= region.last))
    page = h.named("page", ((asked.va[PAGE_BITS:] >> region.page_size) + region.page_bias)[:4])
    misaligned, too_long = flag & asked.va[:2].any(), asked.size > 256 << qp.mtu

    def locates(at):
        return (
            (at.page == page)
            & (at.offset == asked.va[:21])
            & ~differ(at, region, "page_size", "tag")
        )

    def describes(request, verdicts):
        same = ~differ(request, asked, "kind", "size")
        return same & (verdicts.flag == flag) & implies(too_long, verdicts.invalid)

    arrival = block.o.p
    out = block.o.valid & _watched(arrival)
    h.promise("no_write_outside_its_region", implies(out & writes & ~arrival.denied, inside))
    h.promise("no_flag_across_words", implies(out & misaligned, arrival.denied))
    h.promise("denied_only_with_cause", implies(out & inside & ~misaligned, ~arrival.denied))
    h.promise("size_is_kept_and_checked", implies(out, describes(arrival, arrival)))
    h.promise("location_is_of_the_address", implies(out, locates(arrival.location)))
    at_the_top = end == (1 << 64) - 1
    h.cover("last_byte_of_the_address_space", out & at_the_top & ~arrival.denied & ~arrival.invalid)
    h.cover("denied_by_one_byte", out & arrival.denied & permitted & (end == region.last + 1))

    h.lemma("tables_stay", ~form("qp_table_write_valid") & ~check("region_table_write_valid"))
    h.lemma(
        "qp_is_read",
        implies(form("valid_1") & _watched(form("request_1")), form.read("qp_table") == qp),
    )
    only, empty = asked.opcode.matches(Opcode.WRITE_ONLY, Opcode.WRITE_ONLY_IMM), asked.size == 0
    forms = {
        1: [],
        2: [
            form("qp_2") == qp,
            form("only_2") == only,
            form("has_immediate_2") == has_immediate(asked.opcode),
            form("empty_2") == empty,
        ],
        3: [
            form("qp_3") == qp,
            form("flag_3") == flag,
            form("extent_3") == extent,
            implies(too_long, form("too_long_3")),
        ],
    }
    for n, holds in forms.items():
        held = form(f"request_{n}")
        here = form(f"valid_{n}") & _watched(held)
        h.lemma(f"form_{n}", implies(here, ~differ(held, asked, *_ASKED), *holds))

    def is_asked(access):
        same = (access.va == asked.va) & (access.key == asked.rkey) & (access.extent == extent)
        return same & (access.pd == qp.pd) & ~access.any_pd

    checks = {
        1: [is_asked(check("access_1")), check.read("region_table") == region],
        2: [is_asked(check("access_2")), check("region_2") == region, check("end_2") == end],
        3: [check("checks_3").all() == inside, locates(check("location_3"))],
    }
    for n, holds in checks.items():
        item = check(f"item_{n}")
        here, kept = check(f"valid_{n}") & _watched(item.request), describes(item.request, item)
        h.lemma(f"check_{n}", implies(here, kept, item.misaligned == misaligned, *holds))


def page_walk(h):
    """Any run of transfers of up to 4 KiB. The watched ones are all `at` with `size`.

    The promises are of the bursts as they enter the queue at the end, which has its own proof.
    """
    block = PageWalk(TINY, struct(watched=1))
    inside = h.add("page_walk", block)
    at, size, given = (
        h.fixed("at", Location),
        h.fixed("size", SIZE),
        h.source("transfer", block.i).p,
    )
    h.assume((at.page_size <= _LARGEST_PAGE) & (size <= _PAGE))
    h.assume(implies(given.item.watched, given.location == at, given.size == size))
    h.sink("burst", block.o)

    # The bytes that have gone before this burst, counted from the bursts themselves.
    valid, burst = inside("translated__valid"), inside("translated__payload")
    out, done = valid & burst.item.watched, Signal(SIZE, name="bytes_done")
    with h.m.If(valid):
        h.m.d.sync += done.eq(Mux(burst.last, 0, burst.size))

    def entry_and_address(skipped):
        mask = low_mask(at.page_size + PAGE_BITS, 22)
        offset = ((at.offset & mask) + skipped)[:22]
        page = (at.page + (offset & ~mask).any())[:4]
        entry = inside.entry("page_table", page)
        return page, entry, Cat(C(0, PAGE_BITS), entry.frame) | (offset & mask)

    _, entry, address = entry_and_address(done)
    ends, full = done + burst.size, inside("bursts_full")
    h.promise(
        "burst_is_at_its_bytes_page", implies(out, burst.address == address, burst.skipped == done)
    )
    h.promise("burst_stays_in_4_kib", implies(out, burst.address[:PAGE_BITS] + burst.size <= _PAGE))
    h.promise("bursts_add_up", implies(out, Mux(burst.last, ends == size, ends < size)))
    h.promise("page_of_another_tag_fails", implies(out, burst.mapped == (entry.tag == at.tag)))
    h.promise("no_burst_is_lost", ~full)
    h.cover(
        "second_burst_in_the_next_page", out & ~burst.first & burst.mapped & (at.page_size == 9)
    )

    room = _PAGE - at.offset[:PAGE_BITS]
    later = Cat(C(0, PAGE_BITS), at.offset[PAGE_BITS:] + 1)[:21]
    valids = [inside(name) for name in ("parts__valid", "valid_1", "valid_2")]
    parts = [inside(name) for name in ("held", "part_1", "part_2")]
    read = [None, inside.read("page_table"), inside("page_2")]
    h.lemma("table_stays", ~inside("page_table_write_valid"))
    for n, (here, part) in enumerate(zip(valids, parts, strict=True)):
        page, entry, _ = entry_and_address(Mux(part.first, 0, room))
        holds = [
            ~differ(part.location, at, "page_size", "tag"),
            part.location.offset == Mux(part.first, at.offset, later),
            part.to_boundary == room,
            part.rest == Mux(part.first, size, size - room)[:SIZE],
            Mux(part.first, part.last == (size <= room), size > room),
            read[n] == entry if n else part.location.page[:4] == page,
        ]
        h.lemma(f"part_{n}", implies(here & part.item.watched, *holds))
        h.lemma(f"two_bursts_at_most_{n}", implies(here, part.first | part.last))
        if n:
            behind, unfinished = parts[n - 1], here & ~part.last
            follows = unfinished == (valids[n - 1] & ~behind.first)
            same = implies(unfinished, part.item == behind.item)
            h.lemma(f"second_follows_first_{n}", follows & same)
    second = valid & ~burst.first
    h.lemma(
        "first_fills_its_page", implies(second & out, done == room) & implies(~second, done == 0)
    )

    queued = (inside("bursts_head") - inside("bursts_tail"))[:4]
    coming = sum(valids) + inside("second_next")
    h.lemma("queue_is_counted", inside("bursts_empty") == (queued == 0))
    h.lemma("all_fit", (queued + coming < 16) & implies(inside("bursts_room"), queued <= 10))


PROOFS = (
    Proof(
        protection,
        faults=(
            Fault(
                Edit("translation.py", "p.end <= region.last", "p.end[:64] <= region.last"),
                "no_write_outside_its_region",
            ),
        ),
        depth=10,
        induction=1,
    ),
    Proof(
        page_walk,
        faults=(
            Fault(
                Edit("translation.py", "i.p.size <= _BOUNDARY", "i.p.size <= _BOUNDARY + 1"),
                "burst_stays_in_4_kib",
            ),
        ),
        depth=8,
        induction=1,
    ),
)
