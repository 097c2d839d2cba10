from pyport.cli import main

main()
