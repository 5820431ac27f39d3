"""Bodies that have tripped one route or another."""


def padded(number, size):
    """One line of about `size` bytes, marked at both ends so that a cut shows."""
    return f"start-{number} " + "lorem ipsum " * (size // 12) + f"end-{number}"


def mixed_bodies():
    """50 bodies. Some are identical, so only their message ids tell them apart."""
    return [
        body
        for number in range(5)
        for body in (
            f"short {number}",
            "the same words twice",
            "the same words twice",
            padded(number, 2_000),
            padded(number, 20_000),
            f'first line {number}\n\n  indented `code` "quoted" $HOME\n- last line;',
            f"请检查解析器的改动 {number} パーサーを確認 확인해 주세요",
            f"/clear {number}" if number % 2 else f"!touch executed-{number}",
            f"ends with a backslash {number} \\",
            f"ends with a mention {number} @x",
        )
    ]
