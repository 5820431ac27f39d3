"""`make demo`: three workers get a message. One replies, one only acks and one stays silent."""

import shlex

from tests.support import Rig, eventually

WINDOW = "2s"


def main():
    with Rig() as rig:

        def signfor(*args, exit_code=0):
            """Show a command and what it printed."""
            result = rig.cli(*args)
            print(f"\n$ signfor {shlex.join(args)}\n{result.out}{result.err}", end="")
            if result.code != exit_code:
                raise SystemExit(f"The demo expected exit code {exit_code} and got {result.code}.")

        def send(to, text, *options):
            signfor("send", to, text, "--as", "lead", *options)
            return rig.messages(to=to)[0]["message_id"]

        rig.start()
        print(f"A broker is running in the temporary home {rig.signfor_home}.")
        for name in ("lead", "builder", "reviewer", "tester"):
            rig.register(name)

        print("\n== lead writes to three workers, each of which has a mailbox")
        build = send("builder", "Build the release.")
        review = send("reviewer", "Main is frozen until noon.")
        test = send("tester", "Run the suite.", "--window", WINDOW)

        print(f"\n== builder replies, reviewer only acks, and tester stays silent for {WINDOW}")
        signfor("inbox", "--as", "builder")
        signfor("reply", build, "Built: 0 warnings.", "--as", "builder")
        signfor("ack", review, "--as", "reviewer")
        eventually(lambda: rig.audit()["total"], what="the end of tester's window")

        print("\n== What became of each message")
        for message_id in (build, review, test):
            signfor("status", message_id)

        print("\n== The audit lists what could not be verified, and exits with 10")
        signfor("audit", exit_code=10)
    print("\nThe broker has stopped and its home is removed.")


if __name__ == "__main__":
    main()
