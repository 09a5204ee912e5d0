/* Barriers, waits, asynchronous copies and loops. */

/* Says where the work-item goes next: to the barrier at this site, or to the kernel's end. 0 is not known.
 * Returns the short number of the site that the first of its group has named. */
CLT_CHECK uint clt_head_for(CLT_ITEM, uint site)
{
    if (!c->meeting || site >> CLT_SITE_BITS == 0 || c->barriers == CLT_EPOCH_MASK)
        return site >> CLT_SITE_BITS;
    ulong mine = clt_stamp(c, c->barriers, 0, site);
    ulong other = *c->meeting;
    if (CLT_FIELD(other, TAG) != c->tag || CLT_FIELD(other, EPOCH) != c->barriers) {
        *c->meeting = mine;
        other = c->meeting[c->zero];
    }
    int is_now = CLT_FIELD(other, TAG) == c->tag && CLT_FIELD(other, EPOCH) == c->barriers;
    int is_other_item = CLT_FIELD(other, WHO) != CLT_FIELD(mine, WHO);
    if (!is_now || !is_other_item || CLT_FIELD(other, PLACE) == CLT_FIELD(mine, PLACE))
        return site >> CLT_SITE_BITS;
    clt_report(c, CLT_DIVERGENCE, site, 0, 0, other);
    return CLT_FIELD(other, PLACE);
}

/* Which way to go at a branch. One that would leave its group goes with it, since the driver might crash or hang. */
CLT_SMALL int clt_branch(CLT_ITEM, int holds, uint if_true, uint if_false)
{
    uint own = holds ? if_true : if_false, other = holds ? if_false : if_true;
    uint agreed = clt_head_for(c, own);
    return agreed != own >> CLT_SITE_BITS && agreed == other >> CLT_SITE_BITS ? !holds : holds;
}

CLT_CHECK void clt_reach_barrier(CLT_ITEM, uint site, uint fences)
{
    clt_head_for(c, site);
    /* The counts stop at their limit, and from then on all accesses of the group count as ordered. */
    if (c->barriers == CLT_EPOCH_MASK - 1)
        c->log[CLT_TOO_MANY_BARRIERS] = 1;
    c->barriers += c->barriers != CLT_EPOCH_MASK;
    c->local_epoch += (fences & CLK_LOCAL_MEM_FENCE) && c->local_epoch != CLT_EPOCH_MASK;
    c->global_epoch += (fences & ~CLK_LOCAL_MEM_FENCE) && c->global_epoch != CLT_EPOCH_MASK;
}

/* For a loop that only waits for another work-item. It is ended at last, so that the run goes on. */
CLT_CHECK int clt_keeps_waiting(CLT_ITEM, uint rounds, uint site)
{
    if (rounds == CLT_LONG_WAIT)
        clt_report(c, CLT_SPIN, site, 0, rounds, 0);
    if (rounds == CLT_ENDLESS_WAIT)
        c->log[CLT_GAVE_UP_WAITING] = 1;
    return rounds < CLT_LONG_WAIT || !*(volatile __global uint *)(c->log + CLT_GAVE_UP_WAITING);
}

/* A read that is not made gives 0, which can send a loop round for ever. Once one such loop has been ended, all are. */
CLT_SMALL int clt_may_go_round(CLT_ITEM)
{
    if (!c->rounds_astray)
        return 1;
    if (++c->rounds_astray >= CLT_ENDLESS_ASTRAY)
        c->log[CLT_ENDED_A_LOOP] = 1;
    return !*(volatile __global uint *)(c->log + CLT_ENDED_A_LOOP);
}

CLT_SMALL void clt_begin_copy(CLT_ITEM, CLT_OBJECT o, ulong start, ulong size, uint site)
{
    c->copy_object = o, c->copy_start = start, c->copy_size = size, c->copy_site = site;
}

CLT_CHECK void clt_leave_kernel(CLT_ITEM)
{
    if (c->copy_site)
        clt_report(c, CLT_COPY_PENDING, c->copy_site, 0, 0, 0);
}

/* Mesa's llvmpipe gives each loop only one round once a kernel has used up its rounds, and the checks use some too. */
CLT_CHECK void clt_leave_loop(CLT_ITEM, uint site)
{
    uint value = 1;
    for (uint round = 0; round < 2 + c->zero; round++)
        value = value * value + 1;
    if (value != 5)
        clt_report(c, CLT_LOOP_CUT, 0, site, 0, 0);
}
