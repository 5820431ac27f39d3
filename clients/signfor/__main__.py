import sys

from signfor.cli import main

sys.exit(main())
