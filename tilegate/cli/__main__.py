from tilegate.cli import main

main()
