"""python -m dpproxy"""

from dpproxy.cli import main

main()
