from graphmill.cli import main

main()
