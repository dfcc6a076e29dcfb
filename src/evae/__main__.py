from evae.cli import main

main()
