"""Probabilistic analysis of the colorectal model on two cores, by the wall clock, with imports."""

from timing import command, report

command("optimize colorectal")  # so that the kernel is compiled
for what, line, target in (
    ("1,000 draws of compare", "compare colorectal --draws 1000", 20),
    (
        "200 draws of one implied price, and its tornado",
        "sensitivity colorectal --schedule colonoscopy-10 --objective min-regret --draws 200",
        60,
    ),
):
    seconds, megabytes = command(f"{line} --jobs 2")
    report(f"{what} ({megabytes:.0f} MB)", seconds, "s", at_most=target)
