target_sources(wick PRIVATE attention.c copy.c create.c elementwise.c embedding.c matmul.c operands.c print.c rows.c share.c views.c)
