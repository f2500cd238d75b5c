target_sources(wick PRIVATE
    capture.c device.c dtype.c error.c fuse.c graph.c lines.c op_table.c plan.c pool.c scope.c storage.c tensor.c
    view.c)
