from postbell.cli import main

main()
