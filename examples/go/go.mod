module tackroom-go-harness

go 1.22
