from torchssa.cli import main

main()
